/* Making masks harmless to git, which fails on a file that it cannot read and would commit one that
 * it can. A masked path is ignored, and has a clean filter that answers with the content in the
 * index. Git takes a file of another size for changed without looking, so a tracked file's mask has
 * the size that the index records. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#include "broker/launcher/git_settings.h"
#include "broker/launcher/plan.h"
#include "proto/path.h"

enum {
    MAX_INDEX_SEARCHES = 64
};

/* 0 if any size will do. */
static size_t tracked_size(struct git_hidden *hidden, const char *work_tree, const char *relative,
                           const struct stat *real)
{
    if (++hidden->searches > MAX_INDEX_SEARCHES)
        return (size_t)real->st_size;
    AUTO_FREE char *git_folder = git_folder_of(work_tree);
    AUTO_MESSAGE Portero__GitconfigAnswer *answer =
        git_folder ? git_settings_tracked(git_folder, relative) : NULL;

    return !answer ? 0 : answer->too_large ? (size_t)real->st_size : answer->tracked_size;
}

/* Whether a file of attributes may give the path a filter, as git-crypt's do. */
static bool names_a_filter(const char *folder, const char *name, const char *relative)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_BUF struct buf text = BUF(MIB);

    read_file(AT_FDCWD, path, &text);
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " \t/");
        char *glob = strsep(&line, " \t");
        /* Errs towards true. A quoted pattern or a macro could stand for any file. */
        AUTO_FREE char *anywhere = xformat("*%s", glob + (starts_with(glob, "**/") ? 3 : 0));
        if (line && strstr(line, "filter") && *glob != '#' &&
            (*glob == '"' || starts_with(glob, "[attr]") || strstr(glob, "/**/") ||
             fnmatch(anywhere, relative, 0) == 0))
            return true;
    }
    return text.failed;
}

/* A repository's own attributes count for more than those in /etc. */
static bool has_other_filter(const char *work_tree, const char *path)
{
    AUTO_FREE char *folder = xstrdup(path);

    while (!equal(folder, work_tree) && strrchr(folder, '/')) {
        *strrchr(folder, '/') = '\0';
        if (names_a_filter(folder, ".gitattributes", path + strlen(folder) + 1))
            return true;
    }
    return names_a_filter(work_tree, ".git/info/attributes", path_below(path, work_tree));
}

static void add_filter(struct git_hidden *hidden, const char *relative)
{
    AUTO_BUF struct buf pattern = BUF(3 * PATH_MAX);

    buf_add_byte(&pattern, '/');
    git_add_literal(&pattern, relative);
    git_add_quoted(&hidden->attributes, buf_text(&pattern));
    buf_add_text(&hidden->attributes, " filter=portero-hidden -text\n");
}

size_t git_hide(struct plan *plan, const char *path, const struct stat *real)
{
    struct git_hidden *hidden = &plan->git_hidden;
    const char *work_tree = git_work_tree_of(plan, path);
    /* One may yet be made in the run's folder. */
    const char *relative = path_below(path, work_tree ? work_tree : plan->grant->site.cwd);

    hidden->ignored.limit = hidden->attributes.limit = 64 * MIB;
    if (relative && *relative) {
        buf_add_byte(&hidden->ignored, '/');
        git_add_literal(&hidden->ignored, relative);
        buf_add_byte(&hidden->ignored, '\n');
    }
    if (!S_ISREG(real->st_mode) || (work_tree && has_other_filter(work_tree, path)))
        return 0;
    /* For whichever folder above it is, or becomes, the top of a repository. */
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/'))
        add_filter(hidden, slash + 1);

    size_t size = work_tree ? tracked_size(hidden, work_tree, relative, real) : 0;
    return size ? size : strlen(MASK_TEXT);
}

void git_hidden_free(struct git_hidden *hidden)
{
    buf_free(&hidden->ignored);
    buf_free(&hidden->attributes);
    *hidden = (struct git_hidden){0};
}
