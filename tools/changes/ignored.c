#include "tools/changes/ignored.h"

#include <git2.h>

#include "proto/path.h"

static bool matches(git_repository *repository, const char *relative)
{
    int found = 0;
    return git_ignore_path_is_ignored(&found, repository, relative) == 0 && found;
}

/* Paths come in order, so a folder such as node_modules is asked about once. */
static void remember_folder(struct ignored *ignored, const char *path, const char *relative)
{
    for (const char *slash = relative; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *folder = xstrndup(relative, (size_t)(slash + 1 - relative));
        if (matches(ignored->repository, folder)) {
            free(ignored->last_folder);
            ignored->last_folder = xstrndup(path, (size_t)(slash - path));
            return;
        }
    }
}

bool ignored_by_git(struct ignored *ignored, const char *path)
{
    if (strstr(path, "/.git/")) /* libgit2 counts these as ignored */
        return false;
    if (ignored->last_folder && path_below(path, ignored->last_folder))
        return true;
    if (!ignored->opened && git_libgit2_init() > 0)
        git_repository_open_ext(&ignored->repository, ignored->folder, 0, NULL);
    ignored->opened = true;

    const char *top = ignored->repository ? git_repository_workdir(ignored->repository) : NULL;
    if (!top || !starts_with(path, top) || !matches(ignored->repository, path + strlen(top)))
        return false;
    remember_folder(ignored, path, path + strlen(top));
    return true;
}

void ignored_free(struct ignored *ignored)
{
    git_repository_free(ignored->repository);
    free(ignored->last_folder);
    if (ignored->opened)
        git_libgit2_shutdown();
}
