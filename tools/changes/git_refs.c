#include "tools/changes/git_refs.h"

#include <sys/stat.h>

#include "proto/path.h"
#include "tools/changes/guarded.h"
#include "tools/changes/host.h"

char *git_folder_of_object(const char *path)
{
    const char *inside = path_in_git(path), *objects = inside ? strstr(inside, "/objects/") : NULL;

    if (!objects || starts_with(inside, "/refs/") || starts_with(inside, "/logs/"))
        return NULL;
    return xstrndup(path, (size_t)(objects - path));
}

/* It names another ref, and no object. */
static bool is_symbolic(const char *path)
{
    AUTO_CLOSE int fd = host_open_file(path);
    char start[4];

    return fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
           memcmp(start, "ref:", sizeof(start)) == 0;
}

bool git_refs_changed(const char *git_folder, int64_t since_ns,
                      bool (*is_planned)(const void *context, const char *path),
                      const void *context)
{
    static const char *const roots[] = {"HEAD", "index",    "packed-refs", "refs",
                                        "logs", "reftable", "worktrees"};
    AUTO_LIST struct list queue = {0};
    struct stat status;

    for (size_t i = 0; i < COUNT(roots); i++)
        list_take(&queue, path_join(git_folder, roots[i]));
    for (size_t i = 0; i < queue.count; i++) {
        AUTO_LIST struct list names = {0};
        const char *path = queue.items[i];
        if (host_status(path, &status) < 0) {
            if (!host_is_missing(errno))
                return true;
        } else if (S_ISDIR(status.st_mode)) {
            if (host_list(path, &names) < 0)
                return true;
            for (size_t j = 0; j < names.count; j++)
                list_take(&queue, path_join(path, names.items[j]));
        } else if (TIME_NS(status.st_ctim) > since_ns && !is_planned(context, path) &&
                   !is_symbolic(path)) {
            return true;
        }
    }
    return false;
}
