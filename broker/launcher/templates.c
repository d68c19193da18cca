#include "broker/launcher/templates.h"

#include <sys/stat.h>

#include "proto/path.h"

int stage_clone(struct mounts *mounts, const struct plan *plan, const char *path, bool writable)
{
    const struct point *point = plan_point_of(plan, path);

    errno = EACCES;
    if (!point || point->staged < 0)
        return -1;
    AUTO_CLOSE int at = mount_locate(point->staged, path_below(path, point->path));
    mounts_enter(mounts, mounts->stage);
    return at < 0 ? -1 : mount_clone(at, !writable);
}

int stage_clone_shown(struct mounts *mounts, const struct plan *plan, const struct point *point)
{
    /* What cannot be written is read-only already, except for writable points within it. */
    return stage_clone(mounts, plan, point->path,
                       point->shown == MOUNTED_WRITABLE || !point->can_write);
}

static bool masks(const struct covering *cover)
{
    return cover->kind >= COVER_BLANK;
}

/* A name that is gone needs no cover; one that changed shape must stop the start. */
static int lay(struct mounts *mounts, const struct point *point, const struct covering *cover)
{
    const char *relative = path_below(cover->path, point->path);
    AUTO_CLOSE int at = mount_locate(point->staged, relative);

    if (at < 0)
        return errno == ENOENT ? 0 : -1;
    if (!masks(cover) && mount_is_read_only(at))
        return 0;
    /* Cloned from the bare tree: the kernel looks at every mount below the source, so cloning from
     * the covered one would take quadratic time. Covers below this one come later. */
    AUTO_CLOSE int bare = masks(cover) ? -1 : mount_locate(point->bare, relative);
    AUTO_CLOSE int tree = masks(cover) ? mounts_mask(mounts, at, cover->kind == COVER_BLANK)
                                       : mount_clone(bare, true);
    return tree < 0 ? -1 : mount_attach(tree, at);
}

/* What a cover comes to in the tree around it, where it may stand for a whole scope. */
static enum cover_kind kind_in_place(const struct plan *plan, const struct covering *cover)
{
    const struct point *point = plan_point_of(plan, cover->path);

    if (!point || !equal(point->path, cover->path) || masks(cover))
        return cover->kind;
    return point->shown == MOUNTED_NOT         ? COVER_MASK
           : point->shown == MOUNTED_READ_ONLY ? COVER_READ_ONLY
                                               : cover->kind;
}

/* Returns 1 if the cover was laid again, 0 if it needs nothing, and -1 on failure. */
static int mend(struct mounts *mounts, const struct covering *cover,
                const struct instance *instance)
{
    const char *relative = path_below(cover->path, instance->path);

    if (!relative || !*relative || cover->kind == COVER_PIN)
        return 0;
    AUTO_CLOSE int at = mount_locate(instance->root, relative);
    if (at < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES ? 0 : -1;
    if (mount_is_root(at) || (!masks(cover) && mount_is_read_only(at)))
        return 0;

    /* Never from the bare tree: whatever has this name now keeps the masks that it has. */
    mounts_enter(mounts, instance->namespace);
    AUTO_CLOSE int tree =
        masks(cover) ? mounts_mask(mounts, at, cover->kind == COVER_BLANK) : mount_clone(at, true);
    mounts_enter(mounts, instance->namespace);
    if (tree >= 0 && mount_attach(tree, at) == 0)
        return 1;
    return errno == ENOENT ? 0 : -1; /* replaced once more, which the next turn sees */
}

int stage_mend(struct mounts *mounts, const struct plan *plan, const struct instance *instance)
{
    bool failed = false;
    int count = 0;

    for (size_t i = 0; i < plan->cover_count; i++) {
        struct covering cover = {plan->covers[i].path, kind_in_place(plan, &plan->covers[i])};
        int laid = mend(mounts, &cover, instance);
        failed |= laid < 0;
        count += laid > 0;
    }
    return failed ? -1 : count;
}

static int pin(struct mounts *mounts, int tree, const char *relative)
{
    AUTO_CLOSE int at = mount_locate(tree, relative);

    if (at < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -1;
    AUTO_CLOSE int mask = mounts_mask(mounts, at, false);
    return mask < 0 ? -1 : mount_attach(mask, at);
}

static int hold_point(struct mounts *mounts, const struct plan *plan, const struct point *point,
                      int holder)
{
    AUTO_FREE char *name = xformat("%zu", (size_t)(point - plan->points));
    AUTO_CLOSE int at = mkdirat(holder, name, 0) < 0 ? -1 : mount_locate(holder, name);
    AUTO_CLOSE int tree = at < 0 ? -1 : mount_clone(point->bare, true);
    bool all_mounted = !plan->grant->fds_only;

    for (size_t i = 0; i < plan->point_count; i++)
        all_mounted &= !plan->points[i].can_write || plan->points[i].shown == MOUNTED_WRITABLE;
    if (tree < 0 || mount_attach(tree, at) < 0)
        return -1;
    /* Children first, as each pin hides what is below it. Other covers are mount points anyway,
     * wherever the capsule has their tree. */
    for (size_t i = plan->cover_count; i-- > 0;) {
        const char *relative = path_below(plan->covers[i].path, point->path);
        if (relative && *relative && (plan->covers[i].kind == COVER_PIN || !all_mounted) &&
            pin(mounts, tree, relative) < 0)
            return -1;
    }
    return pin(mounts, tree, "");
}

int stage_hold(struct mounts *mounts, const struct plan *plan, struct fault *fault)
{
    AUTO_FREE char *name = xformat("held-%u", mounts->shelved++);
    AUTO_CLOSE int holder =
        mkdirat(mounts->shelf, name, 0) < 0 ? -1 : mount_locate(mounts->shelf, name);
    const char *outer = NULL;

    mounts_enter(mounts, mounts->stage);
    for (size_t i = 0; holder >= 0 && i < plan->point_count; i++) {
        const struct point *point = &plan->points[i];
        const struct covering *next = plan_cover_at(plan, point->path);
        if (!point->can_write || point->staged < 0 || (outer && path_below(point->path, outer)) ||
            !next || ++next == plan->covers + plan->cover_count ||
            !path_below(next->path, point->path) || mount_is_read_only(point->bare))
            continue;
        outer = point->path;
        if (hold_point(mounts, plan, point, holder) < 0)
            close_fd(&holder);
    }
    return holder >= 0 ? take_fd(&holder) : fail_errno(fault, "cannot pin the guarded paths");
}

/* Puts a point's own tree, or a mask, in its place within the point above it. */
static int nest(struct mounts *mounts, const struct plan *plan, const struct point *outer,
                const struct point *inner)
{
    AUTO_CLOSE int at = mount_locate(outer->staged, path_below(inner->path, outer->path));
    if (at < 0)
        return errno == ENOENT ? 0 : -1; /* below a mask */

    AUTO_CLOSE int tree = inner->shown == MOUNTED_NOT ? mounts_mask(mounts, at, false)
                                                      : stage_clone_shown(mounts, plan, inner);
    return tree < 0 ? -1 : mount_attach(tree, at);
}

/* Returns the point's tree as the host has it, or a mask if the point itself is denied. */
static int clone_base(struct mounts *mounts, const struct plan *plan, const struct point *point,
                      struct fault *fault)
{
    const struct covering *cover = plan_cover_at(plan, point->path);
    enum guard_kind guard = guard_path(plan->grant, point->path, point->is_folder).kind;
    bool read_only =
        !point->can_write || guard != GUARD_NONE || (cover && cover->kind != COVER_PIN);
    AUTO_CLOSE int tree = mounts_clone_host(mounts, point->path, read_only, true, fault);

    if (tree < 0 || (guard != GUARD_DENY && !(cover && cover->kind >= COVER_BLANK)))
        return take_fd(&tree);
    int mask = mounts_mask(mounts, tree, false);
    return mask >= 0 ? mask : fail_errno(fault, "cannot hide %s", point->path);
}

static int stage_point(struct mounts *mounts, struct plan *plan, struct point *point,
                       struct fault *fault)
{
    if ((point->bare = clone_base(mounts, plan, point, fault)) < 0)
        return -1;
    if (mounts_shelve(mounts, point->bare) < 0 ||
        (point->staged = mount_clone(point->bare, false)) < 0 ||
        mounts_shelve(mounts, point->staged) < 0)
        return fail_errno(fault, "cannot stage %s", point->path);

    for (const struct covering *cover = plan->covers; cover < plan->covers + plan->cover_count;
         cover++)
        if (cover->kind != COVER_PIN && plan_point_of(plan, cover->path) == point &&
            !equal(cover->path, point->path) && lay(mounts, point, cover) < 0)
            return errno == ENOSPC
                       ? fail(fault,
                              "too many paths to hide in %s: deny whole folders, or raise "
                              "sysctl fs.mount-max",
                              point->path)
                       : fail_errno(fault, "cannot guard %s", cover->path);

    const char *nested = NULL; /* the last direct child, which brings its own along */
    for (const struct point *inner = point + 1;
         inner < plan->points + plan->point_count && path_below(inner->path, point->path);
         inner++) {
        if (nested && path_below(inner->path, nested))
            continue;
        nested = inner->path;
        if (nest(mounts, plan, point, inner) < 0)
            return fail_errno(fault, "cannot mount %s", inner->path);
    }
    return 0;
}

int stage_plan(struct mounts *mounts, struct plan *plan, struct fault *fault)
{
    for (size_t i = plan->point_count; i-- > 0;) {
        struct point *point = &plan->points[i];
        if (point->staged < 0 && stage_point(mounts, plan, point, fault) < 0) {
            close_fd(&point->staged); /* half covered, it must never be cloned */
            return -1;
        }
    }
    return 0;
}
