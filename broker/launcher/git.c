#include "broker/launcher/git.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "broker/launcher/git_settings.h"
#include "broker/launcher/plan.h"
#include "proto/io.h"
#include "proto/path.h"

enum {
    MAX_LINKS = 40
};

void git_add_quoted(struct buf *out, const char *value)
{
    buf_add_byte(out, '"');
    for (; *value; value++) {
        if (strchr("\"\\\n", *value))
            buf_add_byte(out, '\\');
        buf_add_byte(out, *value == '\n' ? 'n' : (uint8_t)*value);
    }
    buf_add_byte(out, '"');
}

void git_add_literal(struct buf *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("*?[\\ ", *text))
            buf_add_byte(out, '\\');
        buf_add_byte(out, *text == '\n' ? '?' : (uint8_t)*text);
    }
}

/* The real path that a one-line file names, after `prefix` and relative to the file's folder. An
 * agent may have written the file. Its size is bounded, and it is only cut at the first line end.
 */
static char *read_pointer(const char *folder, const char *name, const char *prefix)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_BUF struct buf text = BUF(PATH_MAX + 16);

    if (read_file(AT_FDCWD, path, &text) < 0 || !starts_with(buf_text(&text), prefix))
        return NULL;
    buf_truncate(&text, strcspn(buf_text(&text), "\r\n"));
    AUTO_FREE char *named = path_absolute(buf_text(&text) + strlen(prefix), folder, NULL);
    return realpath(named, NULL);
}

char *git_folder_of(const char *work_tree)
{
    AUTO_FREE char *dot_git = path_join(work_tree, ".git");
    char *named = read_pointer(work_tree, ".git", "gitdir: ");
    return named ? named : realpath(dot_git, NULL);
}

char *git_top_of(const char *cwd, const char *home)
{
    AUTO_FREE char *folder = xstrdup(cwd), *real_home = path_resolve(home);

    do {
        AUTO_FREE char *dot_git = path_join(folder, ".git"), *below = take_pointer(&folder);
        if (lstat(dot_git, &(struct stat){0}) == 0)
            return take_pointer(&below);
        folder = path_parent(below);
    } while (!path_below(real_home, folder));
    return NULL;
}

const char *git_work_tree_of(const struct plan *plan, const char *path)
{
    const char *found = NULL;

    for (size_t i = 0; i < plan->work_trees.count; i++) {
        const char *tree = plan->work_trees.items[i];
        if (path_below(path, tree) && (!found || path_below(tree, found)))
            found = tree;
    }
    return found;
}

bool git_has_hooks(const char *work_tree)
{
    AUTO_FREE char *git_folder = git_folder_of(work_tree);
    AUTO_FREE char *common = git_folder ? read_pointer(git_folder, "commondir", "") : NULL;
    AUTO_FREE char *hooks = git_folder ? path_join(common ? common : git_folder, "hooks") : NULL;
    DIR *listing = hooks ? opendir(hooks) : NULL;
    bool found = false;

    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        found |= !strchr(entry->d_name, '.');
    if (listing)
        closedir(listing);
    return found;
}

static void keep_work_tree(const GitSetting *setting, void *kept)
{
    if (equal(setting->key, "core.worktree") && !*(char **)kept)
        *(char **)kept = xstrdup(setting->value);
}

char *git_outside_folder(const char *cwd)
{
    static const char *const keys[] = {"core.worktree", NULL};
    AUTO_FREE char *git_folder = read_pointer(cwd, ".git", "gitdir: ");
    if (!git_folder || path_below(git_folder, cwd))
        return NULL;

    /* Whoever can write the work tree can write its .git, so only the way back is proof. */
    AUTO_FREE char *dot_git = path_join(cwd, ".git");
    AUTO_FREE char *back = read_pointer(git_folder, "gitdir", "");
    AUTO_FREE char *common = read_pointer(git_folder, "commondir", "");
    if (back && common && equal(back, dot_git)) {
        AUTO_FREE char *expected = xformat("%s/worktrees/%s", common, path_name(git_folder));
        return equal(expected, git_folder) ? take_pointer(&common) : NULL;
    }

    AUTO_FREE char *config = path_join(git_folder, "config"), *named = NULL;
    git_settings_read(&(struct git_settings_reader){"/", "", keys, keep_work_tree, &named, false},
                      config);
    AUTO_FREE char *absolute = named ? path_absolute(named, git_folder, NULL) : NULL;
    AUTO_FREE char *real = absolute ? realpath(absolute, NULL) : NULL;
    return real && equal(real, cwd) && strstr(git_folder, "/modules/") ? take_pointer(&git_folder)
                                                                       : NULL;
}

struct controls {
    struct plan *plan;
    const char *work_tree, *home;
};

static void protect(const struct plan *plan, const char *path)
{
    AUTO_FREE char *parent = path_parent(path), *real_parent = path_resolve(parent);
    AUTO_FREE char *real = path_join(real_parent, path_name(path));

    survey_protect_links(plan->survey, parent, GIT_CONTROL_RULE);
    if (plan_point_of(plan, real))
        survey_guard(plan->survey, real, GUARD_PROTECT, GIT_CONTROL_RULE, true);
}

static void report(const struct controls *controls, const char *folder, const char *name)
{
    AUTO_FREE char *path = path_clean(path_absolute(name, folder, controls->home));

    if (!path_below(controls->work_tree, path))
        protect(controls->plan, path);
}

static void report_hooks(const struct controls *controls, const char *path)
{
    report(controls, controls->work_tree, path);
    /* Husky's hooks only hand over to the scripts one folder up. */
    if (equal(path, ".husky/_"))
        report(controls, controls->work_tree, ".husky");
}

static void report_setting(const GitSetting *setting, void *context)
{
    const struct controls *controls = context;

    if (equal(setting->key, "core.hookspath"))
        report_hooks(controls, setting->value);
    else if (strchr(setting->value, '/'))
        report(controls, controls->work_tree, setting->value);
}

static void report_git_folder(struct controls *controls, const char *folder)
{
    static const char *const names[] = {"config", "config.worktree", "commondir", "gitdir",
                                        "hooks"};
    static const char *const keys[] = {"core.hookspath", "core.fsmonitor", NULL};
    struct git_settings_reader reader = {controls->home, NULL,     keys,
                                         report_setting, controls, false};

    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *path = path_join(folder, names[i]);
        /* The built-in patterns already know the usual place. */
        if (!ends_with(folder, "/.git"))
            report(controls, folder, names[i]);
        if (starts_with(names[i], "config"))
            git_settings_read(&reader, path);
    }
}

/* Reports the links in a repository's subfolder, and in "worktrees" each repository too. */
static void report_entries(struct controls *controls, const char *git_folder, const char *name)
{
    AUTO_FREE char *folder = path_join(git_folder, name);
    DIR *listing = opendir(folder);
    struct stat status;

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        AUTO_FREE char *path = path_join(folder, entry->d_name);
        if (entry->d_name[0] == '.' || lstat(path, &status) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && equal(name, "worktrees"))
            report_git_folder(controls, path);
        else if (S_ISLNK(status.st_mode))
            report(controls, folder, path);
    }
    if (listing)
        closedir(listing);
}

static void report_work_tree(struct plan *plan, const char *work_tree)
{
    const struct git_user *user = &plan->survey->git_user;
    struct controls controls = {plan, work_tree, user->home};
    AUTO_FREE char *git_folder = git_folder_of(work_tree);
    AUTO_FREE char *common = git_folder ? read_pointer(git_folder, "commondir", "") : NULL;

    if (!git_folder)
        return;
    if (user->hooks_path)
        report_hooks(&controls, user->hooks_path);
    report_git_folder(&controls, common ? common : git_folder);
    if (common)
        report_entries(&controls, common, "worktrees");
    /* A hook is often a link to a script in the work tree. */
    report_entries(&controls, common ? common : git_folder, "hooks");
}

/* Where a path leads through every link, even if nothing is at the end yet. */
static char *final_target(const char *path)
{
    char *at = xstrdup(path);

    for (int links = 0; links < MAX_LINKS; links++) {
        char target[PATH_MAX] = "";
        if (readlink(at, target, sizeof(target) - 1) <= 0)
            break;
        AUTO_FREE char *parent = path_parent(at), *folder = path_resolve(parent);
        free(at);
        at = path_absolute(target, folder, NULL);
    }
    AUTO_FREE char *last = at;
    return path_resolve(last);
}

void git_protect_controls(struct plan *plan)
{
    const struct list *own = &plan->survey->git_user.control_paths;

    for (size_t i = 0; i < own->count; i++) {
        AUTO_FREE char *target = final_target(own->items[i]);
        if (path_below(plan->grant->site.cwd, target))
            continue;
        survey_protect_links(plan->survey, own->items[i], GIT_CONTROL_RULE);
        protect(plan, target);
    }
    for (size_t i = 0; i < plan->work_trees.count; i++)
        report_work_tree(plan, plan->work_trees.items[i]);
}
