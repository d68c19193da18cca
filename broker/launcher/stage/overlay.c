/* Choosing and mounting an overlay. Root and ordinary users both mount it with `userxattr`, so a
 * layer never holds a redirect, and one reader serves for all. */
#include <fcntl.h>
#include <linux/mount.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "broker/launcher/launcher.h"
#include "broker/launcher/stage/stage.h"
#include "broker/shared/changes.h"
#include "proto/path.h"

/* Looking at every file of a large project would take several times as long as a start does. */
enum {
    SMALL_PROJECT = 2000, /* entries */
    SAMPLE_OF_LARGE = 500,
    CHEAP_COPY_BYTES = 64 * 1024 * 1024,
};

struct sample {
    size_t entries, most;
    uint64_t bytes;
    bool has_foreign_owner;
    bool has_hard_links; /* two names of one file */
    ino_t linked[SMALL_PROJECT + 1];
    size_t linked_count;
};

static void sample_entry(struct sample *sample, const struct stat *status)
{
    sample->entries++;
    sample->bytes += (uint64_t)status->st_size;
    sample->has_foreign_owner |= status->st_uid != geteuid() || status->st_gid != getegid();
    if (!S_ISREG(status->st_mode) || status->st_nlink < 2)
        return;
    for (size_t i = 0; i < sample->linked_count; i++)
        sample->has_hard_links |= sample->linked[i] == status->st_ino;
    sample->linked[sample->linked_count++] = status->st_ino;
}

/* Breadth first, so that the top of every part of the project is in it. */
static void take_sample(struct sample *sample, const char *path)
{
    AUTO_LIST struct list folders = {0};
    struct stat status;

    list_add(&folders, path);
    for (size_t i = 0; i < folders.count && sample->entries < sample->most; i++) {
        AUTO_CLOSE int folder = mount_locate(AT_FDCWD, folders.items[i]);
        AUTO_LIST struct list names = {0};
        if (folder < 0 || folder_list(folder, &names) < 0)
            continue;
        for (size_t k = 0; k < names.count && sample->entries < sample->most; k++) {
            if (fstatat(folder, names.items[k], &status, AT_SYMLINK_NOFOLLOW) < 0)
                continue;
            sample_entry(sample, &status);
            if (S_ISDIR(status.st_mode))
                list_take(&folders, path_join(folders.items[i], names.items[k]));
        }
    }
}

/* An overlay does not show what is mounted below its lower folder. */
static bool has_mounts_below(const char *path)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    bool found = !table;

    for (const struct mntent *mount; !found && (mount = getmntent(table));)
        found = path_below(mount->mnt_dir, path) && !equal(mount->mnt_dir, path);
    if (table)
        endmntent(table);
    return found;
}

bool overlay_suits(const struct mounts *mounts, const struct stage *stage,
                   const struct stage_root *root)
{
    const char *path = root->path;
    AUTO_FREE struct sample *sample = xcalloc(1, sizeof(*sample));
    AUTO_FREE char *layer_path = xformat("/proc/self/fd/%d", root->layer);
    struct stat status;

    /* Without extended attributes, as on tmpfs before Linux 6.6, no folder can be made opaque. */
    if (lstat(path, &status) < 0 || !S_ISDIR(status.st_mode) || has_mounts_below(path) ||
        setxattr(layer_path, "user.portero", "", 0, 0) < 0)
        return false;
    sample->most = stage->names.count < SMALL_PROJECT ? SMALL_PROJECT : SAMPLE_OF_LARGE;
    sample_entry(sample, &status);
    take_sample(sample, path);
    /* In a user namespace, copying up a file of another owner or group gives EOVERFLOW. */
    if (sample->has_foreign_owner && !mounts->idmapped)
        return false;
    /* Copying up one name of a file parts it from the others. */
    return !sample->has_hard_links || sample->entries >= sample->most ||
           sample->bytes > CHEAP_COPY_BYTES;
}

/* A volatile overlay cannot be mounted twice with one work folder. */
static int make_folders(int layer, int lower)
{
    struct stat status;

    if (fstat(lower, &status) < 0 || changes_remove_tree(layer, LAYER_WORK) < 0 ||
        mkdirat(layer, LAYER_WORK, 0700) < 0)
        return -1;
    if (mkdirat(layer, LAYER_UPPER, 0700) < 0)
        return errno == EEXIST ? 0 : -1;
    return fchmodat(layer, LAYER_UPPER, status.st_mode & 07777, 0);
}

static bool set_flag(int context, const char *key)
{
    return syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, key, NULL, 0) == 0;
}

static bool set_text(int context, const char *key, const char *value)
{
    return syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, key, value, 0) == 0;
}

static bool set_folder(int context, const char *key, int folder, const char *name)
{
    AUTO_FREE char *path = xformat("/proc/self/fd/%d/%s", folder, name);
    return set_text(context, key, path);
}

/* Without `volatile`, each copy-up would wait for the disk, and the end of a run for everything
 * that anyone has written to that file system. */
static int create(int layer, int lower)
{
    AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "overlay", FSOPEN_CLOEXEC);
    struct statvfs host;

    if (context < 0 || fstatvfs(lower, &host) < 0 || make_folders(layer, lower) < 0 ||
        !set_folder(context, "lowerdir", lower, ".") ||
        !set_folder(context, "upperdir", layer, LAYER_UPPER) ||
        !set_folder(context, "workdir", layer, LAYER_WORK) || !set_text(context, "index", "off") ||
        !set_flag(context, "userxattr") || !set_flag(context, "volatile") ||
        syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC,
                        MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                            (host.f_flag & ST_NOEXEC ? MOUNT_ATTR_NOEXEC : 0));
}

int overlay_mount(struct mounts *mounts, const struct stage_root *root, int lower)
{
    mounts_enter(mounts, mounts->host);
    AUTO_CLOSE int layer = mount_clone(root->layer, false);
    if (layer < 0 || mounts_keep(mounts, layer) < 0 || mounts_keep(mounts, lower) < 0)
        return -1;

    /* An overlay reaches its layers with the ids of whoever mounted it. */
    identity_create_as_capsule(mounts, true);
    AUTO_CLOSE int tree = create(layer, lower);
    int cause = tree < 0 ? errno : EROFS;
    identity_create_as_capsule(mounts, false);
    /* One that cannot use its work folder is mounted read-only, without an error. */
    if (tree >= 0 && !mount_is_read_only(tree))
        return take_fd(&tree);
    errno = cause;
    return -1;
}
