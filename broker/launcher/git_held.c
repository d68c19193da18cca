/* A small stage within a direct run. When git first changes a protected path of a work tree, that
 * gets a copy in the run's change set, mounted in its place in the agent's capsule. The host's
 * stays as it is until `portero apply` names it.
 *
 * A mount needs a name to stand on, and cannot take one away. So a new name is seen only if its
 * folder can be copied, as .vscode can; and a removed one stays in sight, ignored by git. */
#include <fcntl.h>
#include <stdio.h>

#include "broker/launcher/backup.h"
#include "broker/launcher/git_calls.h"
#include "broker/launcher/git_settings.h"
#include "broker/launcher/stage/stage.h"
#include "broker/policy/advice.h"
#include "broker/shared/changes.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    MAX_HELD = 500 /* two descriptors and a few mounts each */
};

struct held {
    char *path; /* "" once a folder above it has taken it over */
    int layer;
    bool is_mounted_folder;
};

static struct held held[MAX_HELD];
static size_t held_count;
static int layers = -1;

static struct held *held_around(const char *path)
{
    for (size_t i = 0; i < held_count; i++)
        if (*held[i].path && path_below(path, held[i].path))
            return &held[i];
    return NULL;
}

static bool exists(int folder, const char *name)
{
    return fstatat(folder, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0;
}

static int locate(const struct launcher_state *state, const char *path)
{
    return mount_locate(state->agent.root, path + 1);
}

static int write_layout(void)
{
    StageLayout layout = PORTERO__STAGE_LAYOUT__INIT;
    Portero__StageLayout__Root roots[MAX_HELD], *each[MAX_HELD];

    for (size_t i = 0; i < held_count; i++) {
        portero__stage_layout__root__init(each[i] = &roots[i]);
        roots[i].path = held[i].path;
        roots[i].is_copy = true;
    }
    layout.roots = each;
    layout.n_roots = held_count;
    AUTO_FREE uint8_t *bytes = xcalloc(portero__stage_layout__get_packed_size(&layout) + 1, 1);
    return replace_file(layers, LAYERS_LAYOUT, bytes, portero__stage_layout__pack(&layout, bytes),
                        0600);
}

/* The folder of the copy that holds `path`, and its name there. No link is followed. */
static int open_in_copy(const struct held *root, const char *path, char **name)
{
    const char *below = path_below(path, root->path);
    AUTO_FREE char *relative = *below ? path_join(LAYER_COPY, below) : xstrdup(LAYER_COPY);
    AUTO_FREE char *folder = path_parent(relative);

    *name = xstrdup(path_name(relative));
    return mount_locate(root->layer, folder);
}

static int take_over(const struct held *outer, struct held *inner)
{
    AUTO_FREE char *name = NULL;
    AUTO_CLOSE int folder = open_in_copy(outer, inner->path, &name);

    if (folder < 0 || changes_remove_tree(folder, name) < 0 ||
        (renameat(inner->layer, LAYER_COPY, folder, name) < 0 && errno != ENOENT))
        return -1;
    *inner->path = '\0';
    return 0;
}

static struct held *hold(struct launcher_state *state, const char *path)
{
    const struct plan *plan = &state->agent.layout->plan;
    const struct point *point = plan_point_of(plan, path);
    AUTO_FREE char *name = xformat("%zu", held_count);
    AUTO_CLOSE int lower = mount_locate(point->bare, path_below(path, point->path));
    struct fault fault;

    if (held_count == MAX_HELD || (lower < 0 && errno != ENOENT))
        return NULL;
    int set = layers < 0 ? backup_set_folder(state, &fault) : -1;
    if (layers < 0 && (set < 0 || (layers = place_open_folder(set, LAYERS_FOLDER, &fault)) < 0))
        return NULL;
    AUTO_CLOSE int layer =
        changes_remove_tree(layers, name) < 0 ? -1 : place_open_folder(layers, name, &fault);
    struct stage_root root = {(char *)path, .is_copy = true, .layer = layer};
    if (layer < 0 || (lower >= 0 && copy_make(&state->mounts, plan, &root, lower, &fault) < 0))
        return NULL;

    struct held *added = &held[held_count++];
    *added = (struct held){xstrdup(path), take_fd(&layer), false};
    for (struct held *inner = held; inner < added; inner++)
        if (*inner->path && path_below(inner->path, path) && take_over(added, inner) < 0)
            die("cannot keep git's change to %s: %s", inner->path, strerror(errno));
    if (write_layout() < 0)
        die("cannot keep git's change to %s: %s", path, strerror(errno));
    return added;
}

static int show(struct launcher_state *state, int what, const char *path, bool read_only)
{
    AUTO_CLOSE int at = locate(state, path);

    mounts_enter(&state->mounts, state->mounts.host);
    AUTO_CLOSE int tree = at < 0 ? -1 : mount_clone_inert(what, read_only);
    mounts_enter(&state->mounts, state->agent.namespace);
    int result = tree < 0 ? -1 : mount_attach(tree, at);
    mounts_leave(&state->mounts);
    return result;
}

/* A copy has no masks, and would cut a repository or a scope within it off from the host. */
static bool can_be_copied(const struct plan *plan, const char *folder)
{
    bool can = true;

    for (size_t i = 0; i < plan->overmount_count; i++)
        can &= plan->overmounts[i].kind != OVERMOUNT_MASK ||
               !path_below(plan->overmounts[i].path, folder);
    for (size_t i = 0; i < plan->work_trees.count; i++)
        can &= !path_below(plan->work_trees.items[i], folder);
    for (size_t i = 0; i < plan->point_count; i++)
        can &= !path_below(plan->points[i].path, folder);
    AUTO_FREE char *dot_git = path_join(folder, ".git"), *trees = path_join(folder, "worktrees");
    return can && !exists(AT_FDCWD, dot_git) && !exists(AT_FDCWD, trees);
}

/* The outermost protected name on the way, or NULL. */
static char *guarded_part(const struct plan *plan, const char *path, bool is_folder)
{
    AUTO_FREE char *way = xstrdup(path);
    char *found = NULL;

    while (guard_path(plan->grant, way, is_folder).kind == GUARD_PROTECT && *way) {
        free(found);
        found = xstrdup(way);
        *strrchr(way, '/') = '\0';
        is_folder = true;
    }
    return found;
}

static bool holds_only_removed(const struct launcher_state *state, const char *path)
{
    AUTO_CLOSE int folder = locate(state, path);
    AUTO_LIST struct list names = {0};
    bool only = folder >= 0 && folder_list(folder, &names) == 0 && names.count;

    for (size_t i = 0; only && i < names.count; i++) {
        AUTO_FREE char *below = path_join(path, names.items[i]);
        const struct held *root = held_around(below);
        only = root && !exists(root->layer, LAYER_COPY);
    }
    return only;
}

static struct held *hold_folder(struct launcher_state *state, const char *path)
{
    struct held *root = hold(state, path);
    AUTO_CLOSE int copy = root ? mount_locate(root->layer, LAYER_COPY) : -1;

    return root && (root->is_mounted_folder = show(state, copy, path, false) == 0) ? root : NULL;
}

/* A pinned folder. Git minds that it stays only when it removes a whole worktree. */
static struct held *begin_removal(struct launcher_state *state, const char *path)
{
    const struct plan *plan = &state->agent.layout->plan;
    const char *work_tree = git_work_tree_of(plan, path);
    bool matters = strstr(path, "/.git/worktrees/") || path_name(path)[0] == '.' ||
                   (work_tree && !path_below(plan->grant->site.cwd, work_tree));

    return matters && holds_only_removed(state, path) ? hold_folder(state, path) : NULL;
}

/* Chooses what to copy for a path that has no copy yet. */
static struct held *begin(struct launcher_state *state, const Portero__GitCall *call,
                          struct git_result *result)
{
    const struct plan *plan = &state->agent.layout->plan;
    const char *in_git = strstr(call->path, "/.git/");
    bool removes = call->kind == GIT_CALL(REMOVE);
    AUTO_FREE char *path = guarded_part(plan, call->path, call->kind == GIT_CALL(MAKE_FOLDER));
    struct stat status;

    if (in_git
            ? !removes || !starts_with(in_git, "/.git/worktrees/")
            : !git_work_tree_of(plan, call->path) || (!removes && ends_with(call->path, "/.git")))
        return NULL;
    if (!path)
        return removes ? begin_removal(state, call->path) : NULL;
    const struct point *point = plan_point_of(plan, path);
    if (point != plan_point_of(plan, call->path) || equal(point->path, path))
        return NULL;

    AUTO_FREE char *parent = path_parent(path);
    if (lstat(path, &status) == 0)
        return S_ISREG(status.st_mode)                                ? hold(state, path)
               : S_ISDIR(status.st_mode) && can_be_copied(plan, path) ? hold_folder(state, path)
                                                                      : NULL;
    if (removes || call->kind == GIT_CALL(REPLACE))
        return NULL;
    if (path_name(parent)[0] == '.' && can_be_copied(plan, parent))
        return hold_folder(state, parent);
    AUTO_FREE char *shown = advice_path(&plan->grant->site, path);
    list_take(&result->notes,
              xformat("git checked out %s, which a direct run cannot show, so it looked deleted; "
                      "see that no commit removed it, or run with --stage",
                      shown));
    return hold(state, path);
}

/* Git would otherwise take it for an untracked file: add it again, or refuse to overwrite it. */
static int ignore(const struct launcher_state *state, const char *path)
{
    const struct layout *layout = state->agent.layout;
    const char *work_tree = git_work_tree_of(&layout->plan, path);
    AUTO_CLOSE int file = openat(layout->etc, "gitignore", O_WRONLY | O_APPEND | O_CLOEXEC);
    AUTO_BUF struct buf line = BUF(16 * KIB);

    if (!work_tree || equal(work_tree, path))
        return 0;
    buf_add_text(&line, "\n/");
    git_add_literal(&line, path_below(path, work_tree));
    return file < 0 ? -1 : write_all(file, line.data, line.length);
}

/* Empties a file of the copy, and shows it. It stays the same file where it can, so that mounts do
 * not pile up. Returns it, open for writing. */
static int renew(struct launcher_state *state, int folder, const char *name, const char *path,
                 mode_t mode)
{
    AUTO_CLOSE int shown = locate(state, path);
    struct stat old, new;

    identity_create_as_capsule(&state->mounts, true);
    AUTO_CLOSE int file =
        openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    bool made = file >= 0 && fchmod(file, mode) == 0;
    identity_create_as_capsule(&state->mounts, false);
    if (!made || fstat(file, &new) < 0)
        return -1;
    if (shown >= 0 &&
        (fstat(shown, &old) < 0 || ((old.st_ino != new.st_ino || old.st_dev != new.st_dev) &&
                                    show(state, file, path, true) < 0)))
        return -1;
    return take_fd(&file);
}

/* What is removed is only set aside, as a mount may still show it. */
static int set_removed(const struct held *root, bool removed)
{
    return renameat(root->layer, removed ? LAYER_COPY : LAYER_REMOVED, root->layer,
                    removed ? LAYER_REMOVED : LAYER_COPY) < 0 &&
                   errno != ENOENT
               ? -1
               : 0;
}

static int remove_root(struct launcher_state *state, const struct held *root,
                       struct git_result *result)
{
    AUTO_CLOSE int folder = root->is_mounted_folder ? locate(state, root->path) : -1;
    AUTO_LIST struct list names = {0};

    if ((result->goes_on = folder >= 0 && (folder_list(folder, &names) < 0 || names.count)))
        return 0; /* the kernel says why not */
    if (set_removed(root, true) < 0)
        return -1;
    return root->is_mounted_folder || strstr(root->path, "/.git/") ? 0 : ignore(state, root->path);
}

static int replace(struct launcher_state *state, const struct held *root, const char *path)
{
    const struct point *point = plan_point_of(&state->agent.layout->plan, path);
    AUTO_BUF struct buf draft = BUF(4 * MIB);

    if (!equal(root->path, path) || git_read_draft(point, path, &draft) < 0)
        return -1;
    AUTO_CLOSE int file = renew(state, root->layer, LAYER_COPY, path, 0644);
    return file < 0 || write_all(file, draft.data, draft.length) < 0
               ? -1
               : git_remove_draft(point, path);
}

int git_hold(struct launcher_state *state, const Portero__GitCall *call, struct git_result *result)
{
    struct held *root = held_around(call->path);
    AUTO_FREE char *name = NULL;

    if (call->kind == GIT_CALL(OTHER))
        return (result->goes_on = root && root->is_mounted_folder) ? 0 : -1;
    if (state->agent.root < 0 || (!root && !(root = begin(state, call, result))))
        return -1;
    result->did = "git changed a copy of a protected path, which waits for `portero apply`";
    if (call->kind == GIT_CALL(REMOVE) && equal(root->path, call->path))
        return remove_root(state, root, result);
    if (set_removed(root, false) < 0)
        return -1;
    if ((result->goes_on = root->is_mounted_folder))
        return 0;
    if (call->kind != GIT_CALL(CREATE) && call->kind != GIT_CALL(MAKE_FOLDER))
        return call->kind == GIT_CALL(REPLACE) ? replace(state, root, call->path) : -1;

    /* The capsule can write no folder of such a copy. */
    AUTO_CLOSE int folder = open_in_copy(root, call->path, &name);
    if (folder >= 0 && call->kind == GIT_CALL(MAKE_FOLDER))
        return mkdirat(folder, name, 0755) < 0 && errno != EEXIST ? -1 : 0;
    result->file =
        folder < 0 ? -1 : renew(state, folder, name, call->path, call->executable ? 0755 : 0644);
    return result->file < 0 ? -1 : 0;
}

static bool is_tracked(const char *work_tree, const char *path)
{
    AUTO_FREE char *git_folder = git_folder_of(work_tree);
    AUTO_MESSAGE Portero__GitconfigAnswer *index =
        git_folder ? git_settings_tracked(git_folder, NULL) : NULL;
    bool tracked = !index || index->too_large;

    for (size_t i = 0; !tracked && i < index->n_tracked; i++) {
        AUTO_FREE char *name = path_join(work_tree, index->tracked[i]);
        tracked = path_below(name, path) != NULL;
    }
    return tracked;
}

void git_held_finish(const struct plan *plan)
{
    for (const struct held *root = held; root < held + held_count; root++) {
        const char *work_tree = *root->path ? git_work_tree_of(plan, root->path) : NULL;
        if (work_tree && !exists(AT_FDCWD, root->path) && !is_tracked(work_tree, root->path) &&
            changes_remove_tree(root->layer, LAYER_COPY) < 0)
            complain("cannot drop git's copy of %s: %s", root->path, strerror(errno));
    }
}
