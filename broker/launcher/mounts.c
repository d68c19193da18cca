#include "broker/launcher/mounts.h"

#include <fcntl.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "proto/io.h"

static int set_attributes(int at, struct mount_attr attributes, bool recursive)
{
    return (int)syscall(SYS_mount_setattr, at, "", AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0),
                        &attributes, sizeof(attributes));
}

int mount_locate(int folder, const char *path)
{
    if (!*path)
        return fcntl(folder, F_DUPFD_CLOEXEC, 3);
    return open_resolved(folder, path, O_PATH | O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS);
}

int mount_set_read_only(int at, bool read_only, bool recursive)
{
    return set_attributes(at,
                          read_only ? (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY}
                                    : (struct mount_attr){.attr_clr = MOUNT_ATTR_RDONLY},
                          recursive);
}

int mount_clone(int at, bool read_only)
{
    AUTO_CLOSE int tree = (int)syscall(
        SYS_open_tree, at, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);

    if (tree < 0 || (read_only && mount_set_read_only(tree, true, true) < 0))
        return -1;
    return take_fd(&tree);
}

int mount_clone_inert(int at, bool read_only)
{
    struct mount_attr inert = {.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                                           (read_only ? MOUNT_ATTR_RDONLY : 0)};
    AUTO_CLOSE int tree = mount_clone(at, false);

    return tree < 0 || set_attributes(tree, inert, true) < 0 ? -1 : take_fd(&tree);
}

int mount_clone_alone(int at)
{
    AUTO_CLOSE int tree =
        (int)syscall(SYS_open_tree, at, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    return tree < 0 || mount_set_read_only(tree, true, false) < 0 ? -1 : take_fd(&tree);
}

int mount_attach(int tree, int at)
{
    return (int)syscall(SYS_move_mount, tree, "", at, "",
                        MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

void mounts_enter(struct mounts *mounts, int namespace)
{
    if (namespace != mounts->current && setns(namespace, CLONE_NEWNS) < 0)
        die("cannot change mount namespace: %s", strerror(errno));
    mounts->current = namespace;
}

void mounts_leave(struct mounts *mounts)
{
    int cause = errno;

    mounts_enter(mounts, mounts->host);
    errno = cause;
}

static int make_masks(struct mounts *mounts)
{
    if (mkdirat(mounts->tmpfs, "masks", 0700) < 0 ||
        mkdirat(mounts->tmpfs, "masks/folder", 0) < 0 ||
        mknodat(mounts->tmpfs, "masks/file", S_IFREG, 0) < 0)
        return -1;
    mounts->mask_files = mount_locate(mounts->tmpfs, "masks");
    mounts->masks = mounts->mask_files < 0 ? -1 : mount_clone(mounts->mask_files, true);
    return mounts->masks < 0 ? -1 : mounts_keep(mounts, mounts->masks);
}

int mounts_open(struct mounts *mounts, struct fault *fault)
{
    static const char own[] = "/proc/self/ns/mnt";

    if ((mounts->host = open(own, O_RDONLY | O_CLOEXEC)) < 0 || unshare(CLONE_NEWNS) < 0 ||
        (mounts->current = mounts->templates = open(own, O_RDONLY | O_CLOEXEC)) < 0)
        return fail_errno(fault, "cannot make a mount namespace");
    /* No host path is looked up in this namespace, so a mount over /tmp hides nothing. */
    if (syscall(SYS_mount, "portero", "/tmp", "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
                "mode=0700") < 0 ||
        (mounts->tmpfs = open("/tmp", O_PATH | O_CLOEXEC)) < 0 || make_masks(mounts) < 0)
        return fail_errno(fault, "cannot mount (Linux 5.15 is needed; see `portero doctor`)");
    mounts_enter(mounts, mounts->host);
    return 0;
}

static int write_map(pid_t holder, const char *name, unsigned on_disk, unsigned shown)
{
    AUTO_FREE char *path = xformat("/proc/%d/%s", holder, name);
    AUTO_CLOSE int map = open(path, O_WRONLY | O_CLOEXEC);
    return map < 0 || dprintf(map, "%u %u 1\n", on_disk, shown) < 0 ? -1 : 0;
}

static int hold_namespace(void *unused UNUSED)
{
    return (int)syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0); /* until it is killed */
}

/* An idmap is a user namespace, and making one takes a process. */
static int make_idmap(const struct mounts *mounts, const struct stat *owner)
{
    static _Alignas(16) char stack[32 * 1024];
    pid_t holder = clone(hold_namespace, stack + sizeof(stack),
                         CLONE_NEWUSER | CLONE_VM | CLONE_FILES | SIGCHLD, NULL);
    int user_ns = -1;

    if (holder < 0)
        return -1;
    AUTO_FREE char *path = xformat("/proc/%d/ns/user", holder);
    if (write_map(holder, "uid_map", owner->st_uid, mounts->capsule_uid) == 0 &&
        write_map(holder, "gid_map", owner->st_gid, mounts->capsule_gid) == 0)
        user_ns = open(path, O_RDONLY | O_CLOEXEC);
    int cause = errno;
    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    errno = cause;
    return user_ns;
}

/* Shows the files of whoever owns the tree's root as the capsule's, and stores new ones as theirs.
 */
static int apply_idmap(struct mounts *mounts, int tree)
{
    struct idmap *idmap = mounts->idmaps, *end = idmap + mounts->idmap_count;
    struct stat owner;

    if (fstat(tree, &owner) < 0)
        return -1;
    while (idmap < end && (idmap->uid != owner.st_uid || idmap->gid != owner.st_gid))
        idmap++;
    if (idmap == end) {
        errno = EUSERS;
        int namespace = mounts->idmap_count < MAX_IDMAPS ? make_idmap(mounts, &owner) : -1;
        if (namespace < 0)
            return -1;
        *idmap = (struct idmap){owner.st_uid, owner.st_gid, namespace};
        mounts->idmap_count++;
    }
    return set_attributes(
        tree,
        (struct mount_attr){.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)idmap->namespace},
        true);
}

int mounts_clone_host(struct mounts *mounts, const char *path, bool read_only, bool own,
                      struct fault *fault)
{
    mounts_enter(mounts, mounts->host);
    AUTO_CLOSE int at = open_resolved(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    AUTO_CLOSE int tree = at < 0 ? -1 : mount_clone_inert(at, read_only);
    if (tree < 0)
        return fail_errno(fault, "cannot mount %s", path);
    /* Without an idmap a read-only tree still shows what everyone may read, which is only less. */
    if (own && mounts->idmapped && apply_idmap(mounts, tree) < 0 && !read_only)
        return fail(fault,
                    "cannot grant %s to a capsule started by root: its file system has no idmapped "
                    "mounts (%s). Give the project to an ordinary user, and run Portero as that:\n"
                    "  useradd -m agent; chown -R agent: . && runuser -u agent -- portero run ...",
                    path, strerror(errno));
    return take_fd(&tree);
}

int mounts_keep(struct mounts *mounts, int tree)
{
    AUTO_FREE char *name = xformat("%u", mounts->next_name++);
    struct stat status;

    mounts_enter(mounts, mounts->templates);
    if (fstat(tree, &status) < 0 ||
        (S_ISDIR(status.st_mode) ? mkdirat(mounts->tmpfs, name, 0700)
                                 : mknodat(mounts->tmpfs, name, S_IFREG, 0)) < 0)
        return -1;
    AUTO_CLOSE int at = mount_locate(mounts->tmpfs, name);
    return at < 0 ? -1 : mount_attach(tree, at);
}

/* One comment line of any length. Past a limit the rest is a hole, which takes no memory. */
static int write_mask_text(int file, size_t size)
{
    const char *words = size >= strlen(MASK_TEXT) ? MASK_TEXT : size > 8 ? "# hidden" : "#hidden";
    size_t length = size < 64 * KIB ? size : 64 * KIB;
    AUTO_FREE char *line = xformat("%-*.*s", (int)length, (int)strcspn(words, "\n"), words);

    if (length > strlen("#hidden"))
        line[length - 1] = '\n';
    return write_all(file, line, length) < 0 ? -1 : ftruncate(file, (off_t)size);
}

static char *make_readable_mask(struct mounts *mounts, const struct stat *real, size_t size)
{
    mode_t mode = S_ISVTX | (real->st_mode & S_IXUSR ? 0555 : 0444);
    AUTO_FREE char *path = xformat("%o-%zu", mode, size);
    AUTO_CLOSE int file =
        openat(mounts->mask_files, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (file < 0 ? errno != EEXIST : write_mask_text(file, size) < 0 || fchmod(file, mode) < 0)
        return NULL;
    return take_pointer(&path);
}

bool mounts_is_mask(const struct mounts *mounts, int at)
{
    struct stat found, masks;
    return fstat(at, &found) == 0 && fstat(mounts->masks, &masks) == 0 &&
           found.st_dev == masks.st_dev;
}

int mounts_mask(struct mounts *mounts, int at, size_t text_size)
{
    struct stat real;

    if (fstat(at, &real) < 0)
        return -1;
    AUTO_FREE char *name = text_size && S_ISREG(real.st_mode)
                               ? make_readable_mask(mounts, &real, text_size)
                               : xstrdup(S_ISDIR(real.st_mode) ? "folder" : "file");
    AUTO_CLOSE int mask = name ? mount_locate(mounts->masks, name) : -1;
    mounts_enter(mounts, mounts->templates);
    return mask < 0 ? -1 : mount_clone(mask, false);
}
