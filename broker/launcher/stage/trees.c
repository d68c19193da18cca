/* Where a path's tree comes from in a staged run: a root of the stage, or the host. */
#include <fcntl.h>
#include <linux/openat2.h>

#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

const struct stage_root *stage_root_of(const struct stage *stage, const char *path)
{
    for (size_t i = 0; stage && i < stage->root_count; i++)
        if (path_below(path, stage->roots[i].path))
            return &stage->roots[i];
    return NULL;
}

int stage_locate(const struct stage *stage, const char *path)
{
    const struct stage_root *root = stage_root_of(stage, path);
    const char *relative = root ? path_below(path, root->path) : path;

    if (root && !*relative)
        return mount_locate(root->tree, "");
    return open_resolved(root ? root->tree : AT_FDCWD, relative, O_PATH, 0, RESOLVE_NO_SYMLINKS);
}

int stage_clone(struct mounts *mounts, const struct stage *stage, const char *path, bool read_only,
                struct fault *fault)
{
    if (!stage_root_of(stage, path))
        return mounts_clone_host(mounts, path, true, true, fault);
    mounts_enter(mounts, mounts->templates);
    AUTO_CLOSE int at = stage_locate(stage, path);
    int tree = at < 0 ? -1 : mount_clone(at, read_only);
    return tree >= 0 ? tree : fail_errno(fault, "cannot mount %s from the stage", path);
}

int stage_graft(struct mounts *mounts, const struct stage *stage, const char *path, int tree)
{
    for (size_t i = 0; stage && i < stage->root_count; i++) {
        const char *relative = path_below(stage->roots[i].path, path);
        if (!relative || !*relative)
            continue;
        AUTO_CLOSE int at = mount_locate(tree, relative);
        if (at < 0 && errno == ENOENT)
            continue; /* `tree` is a mask */
        mounts_enter(mounts, mounts->templates);
        AUTO_CLOSE int staged = at < 0 ? -1 : mount_clone(stage->roots[i].tree, true);
        if (staged < 0 || mount_attach(staged, at) < 0)
            return -1;
    }
    return 0;
}
