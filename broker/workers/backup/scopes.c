#include "broker/workers/backup/scopes.h"

#include <dirent.h>
#include <fcntl.h>

#include "broker/shared/changes.h"
#include "proto/path.h"

static struct tree *trees;
static size_t tree_count;

static struct name {
    dev_t device;
    ino_t inode;
    char *path;
} * names;
static size_t name_count, searched_trees;

void scopes_add(const Portero__BackupSetup *setup, int root)
{
    *APPEND(trees, tree_count) = (struct tree){xstrdup(setup->scope), root, setup->uid, setup->gid};
}

const struct tree *scopes_find(const char *path)
{
    const struct tree *deepest = NULL;

    for (size_t i = 0; i < tree_count; i++)
        if (path_below(path, trees[i].path) &&
            (!deepest || strlen(trees[i].path) > strlen(deepest->path)))
            deepest = &trees[i];
    return deepest;
}

int scopes_open_parent(const char *path, const char **name)
{
    const struct tree *tree = scopes_find(path);

    errno = EACCES;
    return tree ? changes_open_parent(tree->root, path_below(path, tree->path), name) : -1;
}

bool scopes_stat(const char *path, struct stat *status)
{
    const char *name;
    AUTO_CLOSE int parent = scopes_open_parent(path, &name);

    return parent >= 0 && fstatat(parent, name, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

static bool list_one(const char *folder, struct list *paths, struct list *folders)
{
    const char *name;
    AUTO_CLOSE int parent = scopes_open_parent(folder, &name);
    AUTO_CLOSE int fd = parent < 0 ? -1
                                   : openat(parent, *name ? name : ".",
                                            O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    if (!listing)
        return errno == ENOTDIR || errno == ENOENT || errno == ELOOP;
    take_fd(&fd);
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        if (equal(entry->d_name, ".") || equal(entry->d_name, ".."))
            continue;
        list_take(paths, path_join(folder, entry->d_name));
        if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
            list_add(folders, paths->items[paths->count - 1]);
    }
    bool whole = errno == 0;
    closedir(listing);
    return whole;
}

void scopes_list(const char *folder, struct list *paths, struct list *unlisted)
{
    AUTO_LIST struct list folders = {0};

    list_add(&folders, folder);
    for (size_t i = 0; i < folders.count; i++)
        if (!list_one(folders.items[i], paths, &folders))
            list_add(unlisted, folders.items[i]);
}

static void search(const struct tree *tree)
{
    AUTO_LIST struct list paths = {0}, unlisted = {0};
    struct stat status;

    list_add(&paths, tree->path);
    scopes_list(tree->path, &paths, &unlisted);
    for (size_t i = 0; i < paths.count; i++)
        if (scopes_find(paths.items[i]) == tree && scopes_stat(paths.items[i], &status) &&
            S_ISREG(status.st_mode) && status.st_nlink > 1)
            *APPEND(names, name_count) =
                (struct name){status.st_dev, status.st_ino, xstrdup(paths.items[i])};
}

void scopes_find_names(const struct stat *file, struct list *paths)
{
    while (searched_trees < tree_count)
        search(&trees[searched_trees++]);
    for (size_t i = 0; i < name_count; i++)
        if (names[i].inode == file->st_ino && names[i].device == file->st_dev)
            list_add(paths, names[i].path);
}
