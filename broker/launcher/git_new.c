/* `git init`, `git clone` and `cargo new` must make names that the built-in rules guard. They may,
 * in a repository of this run's own making, short of hooks and of settings that run programs. No
 * mount stands there, so this is only watched; the closing summary names what was made. */
#include <fcntl.h>

#include "broker/launcher/git_calls.h"
#include "broker/launcher/git_settings.h"
#include "broker/launcher/templates.h"
#include "broker/shared/layers.h"
#include "proto/path.h"

/* Its mode if this run made it, else 0. */
static mode_t is_new(const struct plan *plan, const char *path)
{
    AUTO_CLOSE int at = template_locate(plan, path);
    struct statx status;
    bool made = at >= 0 && statx(at, "", AT_EMPTY_PATH, STATX_BTIME | STATX_TYPE, &status) == 0 &&
                !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) && status.stx_mask & STATX_BTIME &&
                TIME_NS(status.stx_btime) >= plan->survey->git_user.read_ns;

    return made ? status.stx_mode : 0;
}

/* As a submodule's folder is before its first checkout. */
static bool is_empty(const struct plan *plan, const char *path)
{
    AUTO_CLOSE int at = template_locate(plan, path);
    AUTO_LIST struct list names = {0};

    return at >= 0 && !mount_is_root(at) && folder_list(at, &names) == 0 && !names.count;
}

/* A new .git that is a file was made in a new or an empty folder. */
static bool is_in_new_work_tree(const struct plan *plan, const char *path)
{
    AUTO_FREE char *folder = path_parent(path), *dot_git = path_join(folder, ".git");
    mode_t made = is_new(plan, dot_git);

    return S_ISREG(made) || (is_new(plan, folder) && (made || is_in_new_work_tree(plan, folder)));
}

/* A checkout on the host writes wherever this says, so it may only name a submodule's folder. */
static bool is_new_work_tree(const struct plan *plan, const char *settings, const char *named)
{
    AUTO_FREE char *folder = path_parent(settings), *joined = path_absolute(named, folder, NULL);
    AUTO_FREE char *real = path_resolve(joined), *dot_git = path_join(real, ".git");

    return equal(real, path_clean(joined)) &&
           (is_new(plan, real) || is_empty(plan, real) || S_ISREG(is_new(plan, dot_git)));
}

static bool draft_is_harmless(const struct plan *plan, const char *path)
{
    AUTO_BUF struct buf draft = BUF(MIB);
    AUTO_MESSAGE Portero__GitconfigAnswer *answer =
        git_read_draft(plan_point_of(plan, path), path, &draft) < 0 ? NULL
                                                                    : git_settings_judge(&draft);
    bool harmless = answer && answer->harmless && !answer->too_large;

    for (size_t i = 0; harmless && i < answer->n_settings; i++)
        harmless = is_new_work_tree(plan, path, answer->settings[i]->value);
    return harmless;
}

bool git_new_allows(const struct plan *plan, const Portero__GitCall *call)
{
    const char *path = call->path;
    struct guard guard = guard_path(plan->grant, path, call->kind == GIT_CALL(MAKE_FOLDER));
    AUTO_FREE char *folder = path_parent(path);

    if (guard.kind == GUARD_NONE || !guard.built_in || !guard.liftable || call->is_mounted)
        return false;
    if (ends_with(path, "/.git"))
        return is_new(plan, folder) || S_ISREG(is_new(plan, path)) || is_empty(plan, folder);
    /* Removing a worktree, git may take its .git before the rest. */
    if (call->kind == GIT_CALL(REMOVE) && is_new(plan, path) && is_new(plan, folder))
        return true;
    if (!strstr(path, "/.git/"))
        return is_in_new_work_tree(plan, path);
    if (!is_new(plan, folder) || (strstr(path, "/hooks/") && !ends_with(path, ".sample")))
        return false;
    /* Libgit2 begins with an empty file. */
    return !starts_with(path_name(path), "config") ||
           (call->by_cargo && call->kind == GIT_CALL(CREATE) && !is_new(plan, path)) ||
           (call->kind == GIT_CALL(REPLACE) && draft_is_harmless(plan, path));
}
