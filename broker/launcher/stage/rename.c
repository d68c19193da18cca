/* An overlay without redirects refuses to rename a folder that the host has, with EXDEV, which git
 * and npm take for an error. So before such a rename, its entries are moved to a new folder that
 * takes its name, and which the overlay has to itself. The names and contents are the agent's. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/xattr.h>

#include "broker/launcher/launcher.h"
#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

enum {
    MAX_DEPTH = 256
};

/* What the child keeps. */
enum {
    DONE_FD = 3,
    LOCK_FD,
    PARENT_FD,
    FIRST_FREE_FD,
};

/* Whether the overlay has this folder, or one above it, to itself. */
static bool is_opaque(const struct stage_root *root, const char *relative)
{
    AUTO_FREE char *way = path_join(LAYER_UPPER, relative);

    for (char *slash; (slash = strrchr(way, '/')); *slash = '\0') {
        AUTO_CLOSE int folder =
            open_resolved(root->layer, way, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
        char value = 0;
        if (folder >= 0 && fgetxattr(folder, "user.overlay.opaque", &value, 1) == 1 && value == 'y')
            return true;
    }
    return false;
}

static bool is_folder_on_host(const char *path)
{
    AUTO_CLOSE int folder =
        open_resolved(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    return folder >= 0;
}

/* Never a mask, or anything else that is mounted there. */
static int open_folder(int parent, const char *name)
{
    return open_resolved(parent, name, O_RDONLY | O_DIRECTORY, 0,
                         RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

static int remake(const struct plan *plan, const char *path, int parent, int depth);

/* A folder that changes parents must be writable, since its ".." changes. */
static int move_entry(int from, int to, const char *name)
{
    struct stat status;

    if (renameat2(from, name, to, name, RENAME_NOREPLACE) == 0)
        return 0;
    AUTO_CLOSE int folder = errno == EACCES ? open_folder(from, name) : -1;
    if (folder < 0 || fstat(folder, &status) < 0 || fchmod(folder, 0700) < 0)
        return -1;
    int result = renameat2(from, name, to, name, RENAME_NOREPLACE), cause = errno;
    fchmod(folder, status.st_mode & 07777);
    errno = cause;
    return result;
}

/* Stops at a hidden name that the host has made since the start, which has no mask. */
static int move_entries(const struct plan *plan, const char *path, int from, int to, int depth)
{
    AUTO_LIST struct list names = {0};
    struct stat status;

    if (folder_list(from, &names) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = path_join(path, names.items[i]);
        const char *name = path_name(below);
        if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            guard_entry(plan->grant, below, name, S_ISDIR(status.st_mode)).kind == GUARD_DENY)
            return -1;
        if (move_entry(from, to, name) < 0 &&
            (errno != EXDEV || remake(plan, below, from, depth + 1) < 0 ||
             move_entry(from, to, name) < 0))
            return -1;
    }
    return 0;
}

static void move_back(int from, int to)
{
    AUTO_LIST struct list names = {0};

    folder_list(from, &names);
    for (size_t i = 0; i < names.count; i++)
        move_entry(from, to, names.items[i]);
}

/* After a failure the folder is as it was, and the agent's rename gets the kernel's answer. */
static int remake(const struct plan *plan, const char *path, int parent, int depth)
{
    AUTO_FREE char *spare =
        xformat(".portero-rename-%d-%lld", getpid(), (long long)clock_wall_ns());
    struct stat status;

    /* First, since it waits for a rename that is under way: until that ends, the overlay still
     * shows the folder by its old name. */
    if (depth > MAX_DEPTH || mkdirat(parent, spare, 0700) < 0)
        return -1;
    AUTO_CLOSE int old = open_folder(parent, path_name(path));
    if (old < 0 || fstat(old, &status) < 0) {
        unlinkat(parent, spare, AT_REMOVEDIR);
        return -1;
    }
    AUTO_CLOSE int new = open_folder(parent, spare);
    if (new >= 0 && fchmod(old, (status.st_mode & 07777) | S_IRWXU) == 0 &&
        move_entries(plan, path, old, new, depth) == 0 &&
        renameat(parent, spare, parent, path_name(path)) == 0) {
        futimens(new, (struct timespec[]){status.st_atim, status.st_mtim});
        return fchmod(new, status.st_mode & 07777);
    }
    move_back(new, old);
    fchmod(old, status.st_mode & 07777);
    unlinkat(parent, spare, AT_REMOVEDIR);
    return -1;
}

/* One at a time, since a signal makes a program repeat its rename while the first is being
 * prepared. With the capsule's ids and no capability, and in the template namespace: every mask and
 * pin is a mount point there, and so cannot be moved. */
static _Noreturn void work(const struct mounts *mounts, const struct plan *plan,
                           const struct stage_root *root, const char *path, int done)
{
    const struct point *point = plan_point_of(plan, path);
    AUTO_FREE char *above = path_parent(path);
    int lock = openat(root->layer, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (lock < 0 || flock(lock, LOCK_EX) < 0 || is_opaque(root, path_below(path, root->path)))
        _exit(0);
    int kept[] = {done, lock, mount_locate(point->guarded, path_below(above, point->path))};
    for (size_t i = 0; i < COUNT(kept); i++)
        kept[i] = fcntl(kept[i], F_DUPFD_CLOEXEC, FIRST_FREE_FD);
    if (dup2(kept[0], DONE_FD) < 0 || dup2(kept[1], LOCK_FD) < 0 || dup2(kept[2], PARENT_FD) < 0 ||
        close_range(FIRST_FREE_FD, ~0U, 0) < 0 || !identity_become_capsule(mounts))
        _exit(EXIT_PORTERO);
    _exit(remake(plan, path, PARENT_FD, 0) < 0);
}

void rename_prepare(struct mounts *mounts, const struct plan *plan, const char *path, int done)
{
    const struct stage_root *root = stage_root_of(plan->survey->stage, path);
    const struct point *point = plan_point_of(plan, path);

    mounts_enter(mounts, mounts->host);
    if (!root || root->is_copy || !point || !point->can_write || equal(path, point->path) ||
        plan_overmount_at(plan, path) || !is_folder_on_host(path) ||
        is_opaque(root, path_below(path, root->path)))
        return;
    mounts_enter(mounts, mounts->templates);
    if (fork() == 0)
        work(mounts, plan, root, path, done);
}
