/* The user's own git settings: which come into a capsule, which are left out and named, and the
 * files in its /etc that say so. */
#include <fcntl.h>
#include <fnmatch.h>

#include "broker/launcher/etc.h"
#include "broker/launcher/git_settings.h"
#include "broker/policy/advice.h"
#include "broker/shared/layers.h"
#include "proto/path.h"
#include "proto/places.h"

static const char *const keys[] = {
    "includeif.path",    "core.hookspath",
    "core.excludesfile", "core.attributesfile",
    "commit.gpgsign",    "tag.gpgsign",
    "filter.clean",      "filter.smudge",
    "filter.process",    NULL,
};

/* A file of a hidden one's name may belong to another repository, and be no mask. Being
 * `required`, the filter makes git fail rather than store the mask. */
static const char own_settings[] =
    "[core]\n\texcludesFile = /etc/gitignore\n"
    "[filter \"portero-hidden\"]\n"
    "\tclean = \"if test -k %f; then git cat-file blob :0:%f; else cat; fi\"\n"
    "\tsmudge = cat\n\trequired\n";

static const char missing_filter[] =
    "echo 'portero: a filter in your git settings is not in this capsule, so git stops here; to "
    "bring those settings along, run with --read ~/.gitconfig' >&2; false";

static void add_setting(struct buf *out, const char *key, const char *subsection, const char *value)
{
    int dot = (int)strcspn(key, ".");

    buf_format(out, "[%.*s%s", dot, key, *subsection ? " " : "");
    if (*subsection)
        git_add_quoted(out, subsection);
    buf_format(out, "]\n\t%s = ", key + dot + (key[dot] == '.'));
    git_add_quoted(out, value);
    buf_add_byte(out, '\n');
}

/* Leaving a filter out would commit what it should have encrypted, stripped or replaced. Its
 * command may hold a password, so any but LFS's is replaced by one that fails. */
static void keep_filter(struct git_user *user, const GitSetting *setting)
{
    const char *name = setting->subsection;

    if (!list_has(&user->filters, name)) {
        list_add(&user->filters, name);
        add_setting(&user->settings, "filter.required", name, "true");
        add_setting(&user->settings, "filter.clean", name, "cat");
        add_setting(&user->settings, "filter.smudge", name, "cat");
    }
    if (fnmatch("?(/*/)git[- ]lfs @(clean|smudge|filter-process)*( --| --skip| %f)", setting->value,
                FNM_EXTMATCH) == 0) {
        add_setting(&user->settings, setting->key, name, setting->value);
        user->has_lfs = true;
        return;
    }
    if (!equal(setting->key, "filter.smudge"))
        add_setting(&user->settings, "filter.clean", name, missing_filter);
    if (!equal(setting->key, "filter.clean"))
        add_setting(&user->settings, "filter.smudge", name, missing_filter);
}

static void keep_file(const struct git_user *user, const char *written, struct buf *text)
{
    AUTO_FREE char *path = path_absolute(written, user->home, user->home);

    buf_truncate(text, 0);
    read_file(AT_FDCWD, path, text);
}

static void keep_control_path(const GitSetting *setting, void *context)
{
    struct git_user *user = context;

    if (strchr("/~", setting->value[0]) && *setting->value)
        list_take(&user->control_paths, path_absolute(setting->value, "/", user->home));
}

static void keep_setting(const GitSetting *setting, void *context)
{
    struct git_user *user = context;
    const char *key = setting->key, *value = setting->value;
    bool is_on = fnmatch("@(|false|no|off|0)", value, FNM_EXTMATCH | FNM_CASEFOLD) != 0;

    if (starts_with(key, "include") || equal(key, "core.hookspath"))
        keep_control_path(setting, user);
    if (equal(key, "includeif.path")) { /* it holds for another repository */
        static const char *const hooks[] = {"core.hookspath", NULL};
        git_settings_read(
            &(struct git_settings_reader){user->home, NULL, hooks, keep_control_path, user, false},
            value);
    } else if (equal(key, "core.hookspath")) {
        free(user->hooks_path);
        user->hooks_path = xstrdup(value);
    } else if (equal(key, "core.excludesfile")) {
        keep_file(user, value, &user->ignored);
    } else if (equal(key, "core.attributesfile")) {
        keep_file(user, value, &user->attributes);
    } else if (ends_with(key, ".gpgsign")) {
        *(starts_with(key, "tag.") ? &user->signs_tags : &user->signs_commits) = is_on;
    } else if (starts_with(key, "filter.")) {
        keep_filter(user, setting);
    } else if (!equal(key, "include.path")) {
        add_setting(&user->settings, key, setting->subsection, value);
    }
}

void git_user_read(struct git_user *user, const char *home, const char *config_home,
                   const char *global_file, const char *cwd)
{
    AUTO_FREE char *top = git_top_of(cwd, home);
    AUTO_FREE char *git_folder = top ? git_folder_of(top) : NULL;
    AUTO_FREE char *folder = config_home && *config_home == '/' ? path_join(config_home, "git")
                                                                : path_join(home, ".config/git");
    AUTO_FREE char *ignore = path_join(folder, "ignore"), *config = path_join(folder, "config");
    AUTO_FREE char *attributes = path_join(folder, "attributes");
    AUTO_FREE char *dot_file = path_join(home, ".gitconfig");
    const char *const files[] = {"/etc/gitconfig", config, dot_file, global_file};
    bool is_replaced = global_file && *global_file == '/';
    struct git_settings_reader reader = {
        home, git_folder ? git_folder : "", keys, keep_setting, user, true};

    *user = (struct git_user){
        .home = home, .settings = BUF(16 * MIB), .ignored = BUF(MIB), .attributes = BUF(MIB)};
    user->read_ns = clock_file_ns();
    keep_file(user, ignore, &user->ignored);
    keep_file(user, attributes, &user->attributes);
    for (size_t i = 0; i < COUNT(files) - !is_replaced; i++) {
        list_add(&user->control_paths, files[i]);
        if (!is_replaced || !(files[i] == config || files[i] == dot_file))
            git_settings_read(&reader, files[i]);
    }
}

/* The user's own folder of hooks, if it exists and the capsule lacks it. */
static char *missing_hooks(const struct plan *plan)
{
    const struct git_user *user = &plan->survey->git_user;

    if (!user->hooks_path || !*user->hooks_path || !strchr("/~", user->hooks_path[0]))
        return NULL;
    AUTO_FREE char *path = path_absolute(user->hooks_path, "/", user->home);
    AUTO_FREE char *real = realpath(path, NULL);
    return real && !equal(real, "/dev/null") && decide_mount(plan->grant, real) == MOUNTED_NOT
               ? take_pointer(&path)
               : NULL;
}

void git_user_name_dropped(const struct plan *plan, struct list *notes)
{
    const struct git_user *user = &plan->survey->git_user;
    AUTO_FREE char *hooks = missing_hooks(plan);

    if (user->signs_commits || user->signs_tags)
        list_take(notes, xformat("your %s.gpgsign does not apply in a capsule, which has no key; "
                                 "sign outside, as with `git commit --amend --no-edit -S`",
                                 user->signs_commits ? "commit" : "tag"));
    if (hooks) {
        AUTO_FREE char *shown = advice_path(&plan->grant->site, hooks);
        AUTO_FREE char *quoted = advice_quote(shown);
        list_take(notes, xformat("the hooks of your core.hooksPath did not run; to have them, run "
                                 "with --read %s",
                                 quoted));
    }
}

/* LFS cannot install its hooks, so writable repositories get the one that matters from Portero.
 * That would replace any hooks of their own. */
static int offer_lfs_hook(int etc, const struct plan *plan, struct buf *config)
{
    static const char included[] = "[core]\n\thooksPath = " CAPSULE_LIB "/git-hooks\n";

    for (size_t i = 0; i < plan->work_trees.count; i++)
        if (git_has_hooks(plan->work_trees.items[i]))
            return 0;
    for (size_t i = 0; i < plan->point_count; i++) {
        AUTO_BUF struct buf condition = BUF(16 * KIB);
        buf_add_text(&condition, "gitdir:");
        git_add_literal(&condition, plan->points[i].path);
        for (int form = 0; plan->points[i].can_write && form < 2; form++) {
            add_setting(config, "includeIf.path", buf_text(&condition), "/etc/gitconfig-lfs");
            buf_add_byte(&condition, '/');
        }
    }
    return write_public_file(etc, "gitconfig-lfs", included, strlen(included));
}

static int write_both(int etc, const char *name, const char *first, const char *second)
{
    AUTO_FREE char *text = xformat("%s\n%s", first, second);
    return write_public_file(etc, name, text, strlen(text));
}

int git_write_etc(int etc, const struct plan *plan)
{
    const struct git_user *user = &plan->survey->git_user;
    const struct git_hidden *hidden = &plan->git_hidden;
    AUTO_BUF struct buf config = BUF(32 * MIB);
    AUTO_FREE char *missing = missing_hooks(plan);

    buf_add_text(&config, buf_text(&user->settings));
    if (user->hooks_path && !missing)
        add_setting(&config, "core.hooksPath", "", user->hooks_path);
    else if (user->has_lfs && offer_lfs_hook(etc, plan, &config) < 0)
        return -1;
    errno = EFBIG;
    if (user->settings.failed || config.failed || hidden->attributes.failed ||
        write_both(etc, "gitconfig", buf_text(&config), own_settings) < 0 ||
        write_both(etc, "gitignore", buf_text(&user->ignored), buf_text(&hidden->ignored)) < 0)
        return -1;
    return write_both(etc, "gitattributes", buf_text(&user->attributes),
                      buf_text(&hidden->attributes));
}
