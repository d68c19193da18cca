#include "broker/launcher/templates.h"

#include <sys/stat.h>

#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

int template_locate(const struct plan *plan, const char *path)
{
    const struct point *point = plan_point_of(plan, path);

    errno = EACCES;
    return point && point->guarded >= 0
               ? mount_locate(point->guarded, path_below(path, point->path))
               : -1;
}

int template_clone(struct mounts *mounts, const struct plan *plan, const char *path, bool writable)
{
    AUTO_CLOSE int at = template_locate(plan, path);

    if (at < 0)
        return -1;
    mounts_enter(mounts, mounts->templates);
    return mount_clone(at, !writable);
}

int template_clone_shown(struct mounts *mounts, const struct plan *plan, const struct point *point)
{
    /* What cannot be written is read-only already, except for writable points within it. */
    return template_clone(mounts, plan, point->path,
                          point->shown == MOUNTED_WRITABLE || !point->can_write);
}

static bool masks(const struct overmount *overmount)
{
    return overmount->kind == OVERMOUNT_MASK;
}

/* A name that is gone needs no overmount. Any other failure, as when a folder on the way has become
 * a link, stops the start; but not in a stage, which may differ from the host that was walked. */
static int apply_overmount(struct mounts *mounts, const struct plan *plan,
                           const struct point *point, const struct overmount *overmount)
{
    const char *relative = path_below(overmount->path, point->path);
    AUTO_CLOSE int at = mount_locate(point->guarded, relative);

    if (at < 0 && (errno == ENOTDIR || errno == ELOOP))
        return stage_root_of(plan->survey->stage, overmount->path) ? 0 : -1;
    if (at < 0)
        return errno == ENOENT ? 0 : -1;
    if (masks(overmount) ? plan->parent && mounts_is_mask(mounts, at) : mount_is_read_only(at))
        return 0;
    /* Cloned from the bare tree: the kernel looks at every mount below the source, so cloning from
     * the guarded one would take quadratic time. Overmounts below this one come later. */
    AUTO_CLOSE int bare = masks(overmount) ? -1 : mount_locate(point->bare, relative);
    AUTO_CLOSE int tree =
        masks(overmount) ? mounts_mask(mounts, at, overmount->text_size) : mount_clone(bare, true);
    return tree < 0 ? -1 : mount_attach(tree, at);
}

enum overmount_kind overmount_effective(const struct plan *plan, const struct overmount *overmount)
{
    const struct point *point = plan_point_of(plan, overmount->path);

    if (!point || !equal(point->path, overmount->path) || masks(overmount))
        return overmount->kind;
    return point->shown == MOUNTED_NOT         ? OVERMOUNT_MASK
           : point->shown == MOUNTED_READ_ONLY ? OVERMOUNT_READ_ONLY
                                               : overmount->kind;
}

/* Returns 1 if the overmount was restored, 0 if it needs nothing, and -1 on failure. */
static int restore(struct mounts *mounts, const struct overmount *overmount,
                   const struct mounted_tree *mounted)
{
    const char *relative = path_below(overmount->path, mounted->path);

    if (!relative || !*relative || overmount->kind == OVERMOUNT_PIN)
        return 0;
    AUTO_CLOSE int at = mount_locate(mounted->root, relative);
    if (at < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES ? 0 : -1;
    if (mount_is_root(at) || (!masks(overmount) && mount_is_read_only(at)))
        return 0;

    /* Not cloned from the bare tree: the new file or folder may have masks, which must stay. */
    mounts_enter(mounts, mounted->namespace);
    AUTO_CLOSE int tree =
        masks(overmount) ? mounts_mask(mounts, at, overmount->text_size) : mount_clone(at, true);
    mounts_enter(mounts, mounted->namespace);
    if (tree >= 0 && mount_attach(tree, at) == 0)
        return 1;
    return errno == ENOENT ? 0 : -1; /* replaced once more, which the next turn sees */
}

int overmounts_restore(struct mounts *mounts, const struct plan *plan,
                       const struct mounted_tree *mounted)
{
    bool failed = false;
    int count = 0;

    for (size_t i = 0; i < plan->overmount_count; i++) {
        struct overmount overmount = {plan->overmounts[i].path,
                                      overmount_effective(plan, &plan->overmounts[i]),
                                      plan->overmounts[i].text_size};
        int restored = restore(mounts, &overmount, mounted);
        failed |= restored < 0;
        count += restored > 0;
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

static int pin_point(struct mounts *mounts, const struct plan *plan, const struct point *point,
                     int pins)
{
    AUTO_FREE char *name = xformat("%zu", (size_t)(point - plan->points));
    AUTO_CLOSE int at = mkdirat(pins, name, 0) < 0 ? -1 : mount_locate(pins, name);
    AUTO_CLOSE int tree = at < 0 ? -1 : mount_clone(point->bare, true);
    bool all_mounted = !plan->grant->fds_only;

    for (size_t i = 0; i < plan->point_count; i++)
        all_mounted &= !plan->points[i].can_write || plan->points[i].shown == MOUNTED_WRITABLE;
    if (tree < 0 || mount_attach(tree, at) < 0)
        return -1;
    /* Children first, as each pin hides what is below it. Other overmounts are mount points anyway,
     * wherever the capsule has their tree. */
    for (size_t i = plan->overmount_count; i-- > 0;) {
        const char *relative = path_below(plan->overmounts[i].path, point->path);
        if (relative && *relative && (plan->overmounts[i].kind == OVERMOUNT_PIN || !all_mounted) &&
            pin(mounts, tree, relative) < 0)
            return -1;
    }
    return pin(mounts, tree, "");
}

int templates_pin(struct mounts *mounts, const struct plan *plan, struct fault *fault)
{
    AUTO_FREE char *name = xformat("pins-%u", mounts->next_name++);
    AUTO_CLOSE int pins =
        mkdirat(mounts->tmpfs, name, 0) < 0 ? -1 : mount_locate(mounts->tmpfs, name);
    const char *outer = NULL;

    mounts_enter(mounts, mounts->templates);
    for (size_t i = 0; pins >= 0 && i < plan->point_count; i++) {
        const struct point *point = &plan->points[i];
        const struct overmount *next = plan_overmount_at(plan, point->path);
        if (!point->can_write || point->guarded < 0 || (outer && path_below(point->path, outer)) ||
            !next || ++next == plan->overmounts + plan->overmount_count ||
            !path_below(next->path, point->path) || mount_is_read_only(point->bare))
            continue;
        outer = point->path;
        if (pin_point(mounts, plan, point, pins) < 0)
            close_fd(&pins);
    }
    return pins >= 0 ? take_fd(&pins) : fail_errno(fault, "cannot pin the guarded paths");
}

/* Puts a point's own tree, or a mask, in its place within the point above it. */
static int nest(struct mounts *mounts, const struct plan *plan, const struct point *outer,
                const struct point *inner)
{
    AUTO_CLOSE int at = mount_locate(outer->guarded, path_below(inner->path, outer->path));
    if (at < 0)
        return errno == ENOENT ? 0 : -1; /* below a mask */

    AUTO_CLOSE int tree = inner->shown == MOUNTED_NOT ? mounts_mask(mounts, at, false)
                                                      : template_clone_shown(mounts, plan, inner);
    return tree < 0 ? -1 : mount_attach(tree, at);
}

/* The parent may have put a link there since its path was resolved. */
static int clone_from_parent(struct mounts *mounts, const struct plan *plan, const char *path,
                             bool read_only, struct fault *fault)
{
    AUTO_CLOSE int tree = template_clone(mounts, plan->parent, path, !read_only);
    struct stat status;

    if (tree < 0 || fstat(tree, &status) < 0)
        return fail_errno(fault, "cannot mount %s", path);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail(fault, "cannot mount %s: it is neither a file nor a folder", path);
    return take_fd(&tree);
}

/* Returns the point's tree as the host, the stage or a parent has it, or a mask if the point itself
 * is denied. */
static int clone_base(struct mounts *mounts, const struct plan *plan, const struct point *point,
                      struct fault *fault)
{
    const struct overmount *overmount = plan_overmount_at(plan, point->path);
    enum guard_kind guard = guard_path(plan->grant, point->path, point->is_folder).kind;
    bool read_only = !point->can_write || (overmount && overmount->kind != OVERMOUNT_PIN) ||
                     guard > (plan->grant->stages_protected ? GUARD_PROTECT : GUARD_NONE);
    const struct stage *stage = plan->survey->stage;
    AUTO_CLOSE int tree = plan->parent
                              ? clone_from_parent(mounts, plan, point->path, read_only, fault)
                          : stage ? stage_clone(mounts, stage, point->path, read_only, fault)
                                  : mounts_clone_host(mounts, point->path, read_only, true, fault);

    if (tree < 0 || (guard != GUARD_DENY && !(overmount && overmount->kind == OVERMOUNT_MASK)))
        return take_fd(&tree);
    int mask = mounts_mask(mounts, tree, false);
    return mask >= 0 ? mask : fail_errno(fault, "cannot hide %s", point->path);
}

static int build_template(struct mounts *mounts, struct plan *plan, struct point *point,
                          struct fault *fault)
{
    if ((point->bare = clone_base(mounts, plan, point, fault)) < 0)
        return -1;
    if (mounts_keep(mounts, point->bare) < 0 ||
        /* A parent's tree has the stage in it already, and masks on that. */
        (!plan->parent && stage_graft(mounts, plan->survey->stage, point->path, point->bare) < 0) ||
        (point->guarded = mount_clone(point->bare, false)) < 0 ||
        mounts_keep(mounts, point->guarded) < 0)
        return fail_errno(fault, "cannot prepare the mounts of %s", point->path);

    for (const struct overmount *overmount = plan->overmounts;
         overmount < plan->overmounts + plan->overmount_count; overmount++)
        if (overmount->kind != OVERMOUNT_PIN && plan_point_of(plan, overmount->path) == point &&
            !equal(overmount->path, point->path) &&
            apply_overmount(mounts, plan, point, overmount) < 0)
            return errno == ENOSPC
                       ? fail(fault,
                              "too many paths to hide in %s: deny whole folders, or raise "
                              "sysctl fs.mount-max",
                              point->path)
                       : fail_errno(fault, "cannot guard %s", overmount->path);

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

int templates_build(struct mounts *mounts, struct plan *plan, struct fault *fault)
{
    for (size_t i = plan->point_count; i-- > 0;) {
        struct point *point = &plan->points[i];
        if (point->guarded < 0 && build_template(mounts, plan, point, fault) < 0) {
            close_fd(&point->guarded); /* it lacks masks, so it must never be cloned */
            return -1;
        }
    }
    return 0;
}
