/* The run's tmpfs. A capsule holds mounts of its own folders in it, and never its root. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "broker/shared/changes.h"

enum {
    MAX_DEFAULT_MIB = 8192,
    FILES_PER_MIB = 128, /* each takes about 1 KiB of the kernel's memory */
    OWN_FILES = 1024,    /* mount points and the like */
};

static struct usage scratch_room(const struct scratch *scratch)
{
    struct sysinfo host = {0};
    uint64_t mib = scratch->mib;

    if (!mib && sysinfo(&host) == 0)
        mib = MIN(MAX_DEFAULT_MIB, (uint64_t)host.totalram * host.mem_unit / MIB / 4);
    mib = MAX(mib, 1); /* to tmpfs, 0 means no limit */
    return (struct usage){(int64_t)(mib * MIB), (int64_t)(mib * FILES_PER_MIB + OWN_FILES)};
}

int scratch_open(struct scratch *scratch, struct mounts *mounts, struct fault *fault)
{
    struct usage room = scratch_room(scratch);
    AUTO_FREE char *options =
        xformat("mode=0700,size=%" PRId64 ",nr_inodes=%" PRId64, room.bytes, room.files);

    mounts_enter(mounts, mounts->templates);
    bool made = mkdirat(mounts->tmpfs, "scratch", 0700) == 0 &&
                mount("tmpfs", "/tmp/scratch", "tmpfs", MS_NOSUID | MS_NODEV, options) == 0 &&
                (scratch->tmpfs = mount_locate(mounts->tmpfs, "scratch")) >= 0;
    mounts_leave(mounts);
    return made ? 0 : fail_errno(fault, "cannot mount the run's scratch space");
}

static int make_folders(int root, const char *path, mode_t mode)
{
    AUTO_FREE char *names = xstrdup(path);
    int at = mount_locate(root, path);

    if (at >= 0 || errno != ENOENT)
        return at;
    at = mount_locate(root, "");
    for (char *rest = names, *name; at >= 0 && (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = at;
        if (mkdirat(parent, name, rest ? 0755 : mode) < 0 && errno != EEXIST)
            return -1;
        at = mount_locate(parent, name);
    }
    return at;
}

int scratch_attach(const struct scratch *scratch, struct mounts *mounts, pid_t owner, int root,
                   int namespace, const char *path, mode_t mode)
{
    static unsigned made;
    AUTO_FREE char *name = xformat("%d/%u", owner, made++);

    identity_create_as_capsule(mounts, true);
    AUTO_CLOSE int folder = make_folders(scratch->tmpfs, name, mode);
    AUTO_CLOSE int at = folder < 0 ? -1 : make_folders(root, path + 1, 0755);
    int cause = errno;
    identity_create_as_capsule(mounts, false);
    if (at < 0)
        return errno = cause, -1;
    mounts_enter(mounts, mounts->templates);
    AUTO_CLOSE int tree = mount_clone(folder, false);
    mounts_enter(mounts, namespace);
    return tree < 0 ? -1 : mount_attach(tree, at);
}

/* What cannot be removed goes on counting, and ends with the run. */
void scratch_release(const struct scratch *scratch, struct mounts *mounts, pid_t owner)
{
    AUTO_FREE char *name = xformat("%d", owner);

    mounts_leave(mounts);
    changes_remove_tree(scratch->tmpfs, name);
}
