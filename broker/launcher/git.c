#include "broker/launcher/git.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "broker/launcher/git_settings.h"
#include "proto/io.h"
#include "proto/path.h"

enum {
    MAX_INDEX_SEARCHES = 64
};

/* The user's own settings that are used. The first two are not copied into the capsule. */
static const char *const user_keys[] = {
    "core.hookspath", "core.excludesfile", "user.name",          "user.email",    "author.name",
    "author.email",   "committer.name",    "committer.email",    "core.autocrlf", "core.eol",
    "pull.rebase",    "pull.ff",           "init.defaultbranch", "push.default",  NULL,
};

/* Appends a value as git's configuration and attribute files quote it. */
static void add_quoted(struct buf *out, const char *value)
{
    buf_add_byte(out, '"');
    for (; *value; value++) {
        if (strchr("\"\\\n", *value))
            buf_add_byte(out, '\\');
        buf_add_byte(out, *value == '\n' ? 'n' : (uint8_t)*value);
    }
    buf_add_byte(out, '"');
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

static char *git_folder_of(const char *work_tree)
{
    AUTO_FREE char *dot_git = path_join(work_tree, ".git");
    char *named = read_pointer(work_tree, ".git", "gitdir: ");
    return named ? named : realpath(dot_git, NULL);
}

static bool is_user_key(const char *key)
{
    for (const char *const *known = user_keys; *known; known++)
        if (equal(key, *known))
            return true;
    return false;
}

static void keep_user_setting(const char *key, const char *value, void *context)
{
    struct git_user *user = context;

    if (equal(key, "core.hookspath")) {
        free(user->hooks_path);
        user->hooks_path = xstrdup(value);
    } else if (equal(key, "core.excludesfile")) {
        AUTO_FREE char *path = path_absolute(value, user->home, user->home);
        buf_truncate(&user->ignored, 0);
        read_file(AT_FDCWD, path, &user->ignored);
    } else if (is_user_key(key)) {
        int dot = (int)strcspn(key, ".");
        buf_format(&user->settings, "[%.*s]\n\t%s = ", dot, key, key + dot + 1);
        add_quoted(&user->settings, value);
        buf_add_byte(&user->settings, '\n');
    }
}

void git_user_read(struct git_user *user, const char *home, const char *config_home,
                   const char *cwd)
{
    AUTO_FREE char *git_folder = git_folder_of(cwd);
    AUTO_FREE char *folder = config_home && *config_home == '/' ? path_join(config_home, "git")
                                                                : path_join(home, ".config/git");
    AUTO_FREE char *ignore = path_join(folder, "ignore"), *config = path_join(folder, "config");
    AUTO_FREE char *dot_file = path_join(home, ".gitconfig");
    struct git_settings_reader reader = {home, git_folder ? git_folder : "", user_keys,
                                         keep_user_setting, user};

    *user = (struct git_user){.home = home, .settings = BUF(MIB), .ignored = BUF(MIB)};
    read_file(AT_FDCWD, ignore, &user->ignored);
    git_settings_read(&reader, "/etc/gitconfig");
    git_settings_read(&reader, config);
    git_settings_read(&reader, dot_file);
}

static void keep_work_tree(const char *key, const char *value, void *kept)
{
    if (equal(key, "core.worktree") && !*(char **)kept)
        *(char **)kept = xstrdup(value);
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
    git_settings_read(&(struct git_settings_reader){"/", "", keys, keep_work_tree, &named}, config);
    AUTO_FREE char *absolute = named ? path_absolute(named, git_folder, NULL) : NULL;
    AUTO_FREE char *real = absolute ? realpath(absolute, NULL) : NULL;
    return real && equal(real, cwd) && strstr(git_folder, "/modules/") ? take_pointer(&git_folder)
                                                                       : NULL;
}

struct controls {
    const char *work_tree, *home;
    void (*found)(const char *path, void *context);
    void *context;
};

static void report(const struct controls *controls, const char *folder, const char *name)
{
    AUTO_FREE char *path = path_clean(path_absolute(name, folder, controls->home));

    if (!path_below(controls->work_tree, path))
        controls->found(path, controls->context);
}

static void report_setting(const char *key, const char *value, void *context)
{
    const struct controls *controls = context;

    if (equal(key, "include.path") || equal(key, "core.hookspath") ||
        (equal(key, "core.fsmonitor") && strchr(value, '/')))
        report(controls, controls->work_tree, value);
    /* Husky's hooks only hand over to the scripts one folder up. */
    if (equal(key, "core.hookspath") && equal(value, ".husky/_"))
        report(controls, controls->work_tree, ".husky");
}

static void report_git_folder(struct controls *controls, const char *folder)
{
    static const char *const names[] = {"config", "config.worktree", "commondir", "gitdir",
                                        "hooks"};
    static const char *const keys[] = {"core.hookspath", "core.fsmonitor", NULL};
    struct git_settings_reader reader = {controls->home, NULL, keys, report_setting, controls};

    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *path = path_join(folder, names[i]);
        /* The built-in patterns already know the usual place. */
        if (!ends_with(folder, "/.git"))
            report(controls, folder, names[i]);
        if (starts_with(names[i], "config"))
            git_settings_read(&reader, path);
    }
}

static void add_literal(struct buf *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("*?[\\ ", *text))
            buf_add_byte(out, '\\');
        buf_add_byte(out, *text == '\n' ? '?' : (uint8_t)*text);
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

void git_each_control_path(const char *work_tree, const struct git_user *user,
                           void (*found)(const char *path, void *context), void *context)
{
    struct controls controls = {work_tree, user->home, found, context};
    AUTO_FREE char *git_folder = git_folder_of(work_tree);
    AUTO_FREE char *common = git_folder ? read_pointer(git_folder, "commondir", "") : NULL;

    if (!git_folder)
        return;
    if (user->hooks_path)
        report_setting("core.hookspath", user->hooks_path, &controls);
    report_git_folder(&controls, common ? common : git_folder);
    if (common)
        report_entries(&controls, common, "worktrees");
    /* A hook is often a link to a script in the work tree. */
    report_entries(&controls, common ? common : git_folder, "hooks");
}

/* Errs towards true, which only makes a mask readable. An agent may have written the index, so it
 * is searched as plain bytes: no length or offset is ever taken from it. */
static bool may_be_tracked(struct git_hidden *hidden, const char *work_tree, const char *relative)
{
    if (++hidden->searches > MAX_INDEX_SEARCHES)
        return true;
    if (!hidden->indexed_tree || !equal(hidden->indexed_tree, work_tree)) {
        AUTO_FREE char *git_folder = git_folder_of(work_tree);
        AUTO_FREE char *index = path_join(git_folder ? git_folder : work_tree, "index");
        free(hidden->indexed_tree);
        hidden->indexed_tree = xstrdup(work_tree);
        buf_free(&hidden->index);
        hidden->index = BUF(4 * MIB);
        read_file(AT_FDCWD, index, &hidden->index);
    }
    /* Versions 2 and 3 hold whole names, unless the index is split. */
    const struct buf *index = &hidden->index;
    if (index->length < 12)
        return false;
    return index->failed || index->data[7] > 3 ||
           memmem(index->data, index->length, "link\0\0", 6) ||
           memmem(index->data, index->length, relative, strlen(relative) + 1);
}

bool git_hide(struct git_hidden *hidden, const struct list *work_trees, const char *cwd,
              const char *path)
{
    AUTO_BUF struct buf pattern = BUF(3 * PATH_MAX);
    const char *work_tree = NULL, *relative = NULL;
    struct stat status;

    for (size_t i = 0; i < work_trees->count; i++) {
        const char *below = path_below(path, work_trees->items[i]);
        if (below && (!relative || below > relative)) {
            work_tree = work_trees->items[i];
            relative = below;
        }
    }
    if (!work_tree) /* one may yet be made there */
        relative = path_below(path, cwd);
    if (!relative || !*relative)
        return false;
    hidden->ignored.limit = hidden->attributes.limit = 64 * MIB;
    buf_add_byte(&pattern, '/');
    add_literal(&pattern, relative);
    buf_format(&hidden->ignored, "%s\n", buf_text(&pattern));

    if (!work_tree || lstat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        !may_be_tracked(hidden, work_tree, relative))
        return false;
    add_quoted(&hidden->attributes, buf_text(&pattern));
    buf_add_text(&hidden->attributes, " filter=portero-hidden -text\n");
    return true;
}

void git_hidden_free(struct git_hidden *hidden)
{
    buf_free(&hidden->ignored);
    buf_free(&hidden->attributes);
    buf_free(&hidden->index);
    free(hidden->indexed_tree);
    *hidden = (struct git_hidden){0};
}

void git_write_config(struct buf *out, const struct git_user *user)
{
    /* A writable file of that name is no mask: it belongs to another repository. Being `required`,
     * the filter makes git fail rather than store the blank. */
    buf_format(out,
               "%s[core]\n\texcludesFile = " GIT_IGNORE_FILE "\n"
               "[filter \"portero-hidden\"]\n"
               "\tclean = \"if test -w %%f; then cat; else git cat-file blob :0:%%f; fi\"\n"
               "\tsmudge = cat\n\trequired\n",
               buf_text(&user->settings));
}
