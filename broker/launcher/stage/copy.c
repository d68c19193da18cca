/* A root as a copy, for where an overlay cannot serve. It is read with the capsule's ids. What is
 * hidden or unreadable gets a stand-in of the same name, size and type, and no contents. */
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <search.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include "broker/launcher/launcher.h"
#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

enum {
    MAX_DEPTH = 400, /* two descriptors for each level */
};

/* A file that has several names. */
struct linked {
    dev_t device;
    ino_t inode;
    char *first; /* within the layer */
};

struct copy {
    const struct plan *plan;
    const struct stage_root *root;
    struct scope **scopes;
    size_t scope_count;
    void *linked; /* a tsearch() tree */
    struct list linked_paths;
    struct notes seen, unread;
    struct fault *fault;
};

static int by_inode(const void *left, const void *right)
{
    const struct linked *a = left, *b = right;

    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static void linked_free(void *linked)
{
    free(((struct linked *)linked)->first);
    free(linked);
}

/* A jail may see what the agent does not, but only through a scope at or below it. */
static bool is_hidden(const struct copy *copy, const char *path, bool is_folder)
{
    const struct overmount *overmount = plan_overmount_at(copy->plan, path);

    if ((!overmount || overmount->kind != OVERMOUNT_MASK) &&
        guard_entry(copy->plan->grant, path, path_name(path), is_folder).kind != GUARD_DENY)
        return false;
    for (size_t i = 0; i < copy->scope_count; i++)
        if (copy->scopes[i]->real && path_below(copy->scopes[i]->real, path))
            return false;
    return true;
}

/* Shares the blocks where the file system can, and else keeps the holes. */
static int copy_contents(int from, int to, off_t size)
{
    if (ioctl(to, FICLONE, from) == 0)
        return 0;
    for (off_t at = 0; at < size;) {
        off_t end = (at = lseek(from, at, SEEK_DATA)) < 0 ? -1 : lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0)
            return errno == ENXIO ? 0 : -1;
        for (ssize_t sent; at < end;)
            if ((sent = sendfile(to, from, &at, (size_t)(end - at))) <= 0)
                return (int)sent;
    }
    return 0;
}

static int finish(int to, mode_t mode, const struct stat *status)
{
    return fchmod(to, mode) < 0
               ? -1
               : futimens(to, (struct timespec[]){status->st_atim, status->st_mtim});
}

static char *name_in_layer(const struct copy *copy, const char *path)
{
    const char *relative = path_below(path, copy->root->path);
    return *relative ? path_join(LAYER_COPY, relative) : xstrdup(LAYER_COPY);
}

/* Returns true if the file has been copied under another name, and is now linked to that. */
static bool link_again(struct copy *copy, const char *path, const struct stat *status, int folder,
                       const char *name)
{
    struct linked *key = xcalloc(1, sizeof(*key));

    *key = (struct linked){status->st_dev, status->st_ino, name_in_layer(copy, path)};
    struct linked **found = tsearch(key, &copy->linked, by_inode);
    if (!found)
        die("out of memory");
    list_add(&copy->linked_paths, path);
    if (*found == key)
        return false;
    linked_free(key);
    return linkat(copy->root->layer, (*found)->first, folder, name, 0) == 0;
}

static int copy_file(struct copy *copy, const char *path, int from, const struct stat *status,
                     int folder, const char *name)
{
    if (from >= 0 && status->st_nlink > 1 && link_again(copy, path, status, folder, name))
        return 0;
    AUTO_CLOSE int to = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0 || (from >= 0 && copy_contents(from, to, status->st_size) < 0) ||
        ftruncate(to, status->st_size) < 0)
        return -1;
    /* Git compares the owner's execute bit, also of a file that is masked. */
    return finish(to, status->st_mode & (from < 0 ? S_IXUSR : 0777), status);
}

static int copy_entry(struct copy *copy, const char *path, int at, int folder, const char *name,
                      int depth);

static int copy_folder(struct copy *copy, const char *path, int from, const struct stat *status,
                       int folder, const char *name, int depth)
{
    AUTO_CLOSE int to = mkdirat(folder, name, 0700) < 0
                            ? -1
                            : openat(folder, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_LIST struct list names = {0};

    if (to < 0)
        return -1;
    if (from < 0 || depth > MAX_DEPTH || folder_list(from, &names) < 0)
        return finish(to, 0, status);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = path_join(path, names.items[i]);
        AUTO_CLOSE int at = mount_locate(from, names.items[i]);
        if (at < 0 ? errno != ENOENT && errno != EACCES
                   : copy_entry(copy, below, at, to, names.items[i], depth + 1) < 0)
            return -1;
    }
    return finish(to, status->st_mode & 07777, status);
}

static int copy_link(int at, const struct stat *status, int folder, const char *name)
{
    char target[PATH_MAX] = "";

    if (readlinkat(at, "", target, sizeof(target) - 1) < 0 || symlinkat(target, folder, name) < 0)
        return -1;
    return utimensat(folder, name, (struct timespec[]){status->st_atim, status->st_mtim},
                     AT_SYMLINK_NOFOLLOW);
}

static void note_unread(struct copy *copy, const char *path, const struct stat *status)
{
    AUTO_FREE char *key = note_key_of_contents((uint64_t)status->st_size, TIME_NS(status->st_mtim));

    notes_add(&copy->unread, path, 0, 0);
    notes_add(&copy->unread, key, 0, 0);
}

static int make_entry(struct copy *copy, const char *path, int at, int folder, const char *name,
                      int depth)
{
    struct stat status;

    if (fstat(at, &status) < 0)
        return -1;
    mode_t type = status.st_mode & S_IFMT;
    if (type == S_IFLNK)
        return copy_link(at, &status, folder, name);
    if (type != S_IFREG && type != S_IFDIR)
        return mknodat(folder, name, type == S_IFSOCK || type == S_IFIFO ? type : S_IFREG, 0);

    bool hidden = is_hidden(copy, path, type == S_IFDIR);
    if (type == S_IFDIR)
        return copy_folder(copy, path, hidden ? -1 : at, &status, folder, name, depth);
    AUTO_FREE char *again = xformat("/proc/self/fd/%d", at);
    AUTO_CLOSE int from = hidden ? -1 : open(again, O_RDONLY | O_CLOEXEC);
    if (from < 0 && !hidden && errno != EACCES)
        return -1;
    if (from < 0 && !hidden && status.st_size)
        note_unread(copy, path, &status);
    return copy_file(copy, path, from, &status, folder, name);
}

static int note(struct copy *copy, const char *path, int folder, const char *name)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    notes_add(&copy->seen, path, note_signature(&status),
              S_ISDIR(status.st_mode) ? 0 : copy->plan->walked_at);
    return 0;
}

static int copy_entry(struct copy *copy, const char *path, int at, int folder, const char *name,
                      int depth)
{
    if (make_entry(copy, path, at, folder, name, depth) == 0 && note(copy, path, folder, name) == 0)
        return 0;
    if (*copy->fault->text)
        return -1;
    return fail_errno(copy->fault, "cannot copy %s to the stage in the state folder", path);
}

int copy_make(const struct mounts *mounts, const struct plan *plan, const struct stage_root *root,
              int lower, struct fault *fault)
{
    struct copy copy = {.plan = plan, .root = root, .fault = fault};

    *fault = (struct fault){0};
    copy.scopes = grant_scopes(plan->survey->grant, &copy.scope_count);
    identity_create_as_capsule(mounts, true);
    int result = copy_entry(&copy, root->path, lower, root->layer, LAYER_COPY, 0);
    identity_create_as_capsule(mounts, false);

    /* Each further name changed its file's ctime. One that is too long to look up stays noted as it
     * was, and is later compared by its contents. */
    for (size_t i = 0; i < copy.linked_paths.count; i++) {
        AUTO_FREE char *name = name_in_layer(&copy, copy.linked_paths.items[i]);
        note(&copy, copy.linked_paths.items[i], root->layer, name);
    }
    /* A file that a crash had emptied would pass for the agent's work. */
    if (result == 0 &&
        ((plan->survey->stage && syncfs(plan->survey->stage->set) < 0) ||
         (copy.unread.count && replace_file(root->layer, LAYER_UNREAD, copy.unread.items,
                                            copy.unread.count * sizeof(struct note), 0600) < 0) ||
         replace_file(root->layer, LAYER_SEEN, copy.seen.items,
                      copy.seen.count * sizeof(struct note), 0600) < 0))
        result = fail_errno(fault, "cannot write the stage in the state folder");
    tdestroy(copy.linked, linked_free);
    list_free(&copy.linked_paths);
    notes_free(&copy.seen);
    notes_free(&copy.unread);
    free(copy.scopes);
    return result;
}
