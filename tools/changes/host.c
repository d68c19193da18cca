#include "tools/changes/host.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

int host_parent(const char *path, const char **name)
{
    static int root = -1;

    if (root < 0 && (root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return -1;
    return changes_open_parent(root, path[1] ? path + 1 : ".", name);
}

bool host_is_missing(int error)
{
    return error == ENOENT || error == ENOTDIR || error == ELOOP;
}

static int open_path(const char *path)
{
    const char *name = NULL;
    AUTO_CLOSE int parent = host_parent(path, &name);

    return parent < 0 ? -1 : openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

static bool may_equal(const FileState *found, const FileState *known)
{
    return known && TYPE_IS(found, FILE) && known->sha256.len && known->size == found->size;
}

FileState *host_look(const char *path, const FileState *a, const FileState *b)
{
    AUTO_CLOSE int at = open_path(path);
    FileState *found = NULL;

    if (at < 0)
        return host_is_missing(errno) ? changes_state(FILE_TYPE(ABSENT)) : NULL;
    if (changes_capture_open(-1, at, 0, &found) < 0 ||
        !(may_equal(found, a) || may_equal(found, b)))
        return found;
    wire_free(&found);
    return changes_capture_open(-1, at, CHANGES_MAX_FILE, &found) < 0 ? NULL : found;
}

int host_list(const char *path, struct list *names)
{
    AUTO_CLOSE int at = open_path(path);
    struct dirent **entries = NULL;
    int count = at < 0 ? -1 : scandirat(at, ".", &entries, NULL, NULL);

    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        if (!equal(entry->d_name, ".") && !equal(entry->d_name, ".."))
            list_add(names, entry->d_name);
    }
    free(entries);
    return count < 0 ? -1 : 0;
}

int host_open_file(const char *path)
{
    AUTO_CLOSE int at = open_path(path);
    AUTO_FREE char *again = xformat("/proc/self/fd/%d", at);
    struct stat status;

    if (at < 0 || fstat(at, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return errno = EINVAL, -1;
    return open(again, O_RDONLY | O_CLOEXEC);
}

int host_status(const char *path, struct stat *status)
{
    AUTO_CLOSE int at = open_path(path);
    return at < 0 ? -1 : fstat(at, status);
}
