/* Carrying out a plan: each mount point gets a template, which is its host tree with the overmounts
 * in place. Capsules and the broker get clones of those, never the host's own mounts. */
#pragma once

#include "broker/launcher/mounts.h"
#include "broker/launcher/plan.h"

/* Builds the template of every point that has none yet. */
int templates_build(struct mounts *mounts, struct plan *plan, struct fault *fault);

/* Opens a path in the template that holds it, with O_PATH and through no link. */
int template_locate(const struct plan *plan, const char *path);

/* An overmount on a nested scope's root also has that scope's restrictions. */
enum overmount_kind overmount_effective(const struct plan *plan, const struct overmount *overmount);

/* A detached clone of a path within a point, or -1 with errno set. */
int template_clone(struct mounts *mounts, const struct plan *plan, const char *path, bool writable);

/* The same for a whole point, as programs in a capsule are to see it. */
int template_clone_shown(struct mounts *mounts, const struct plan *plan, const struct point *point);

/* The kernel refuses to rename or remove a name that is a mount point anywhere in the caller's
 * namespace. So pins are mounted in copies of the writable trees that nothing can reach, and files
 * still move freely in the visible ones. Returns the folder that holds those copies, under masks
 * and with mode 0; each capsule needs a read-only clone of it. */
int templates_pin(struct mounts *mounts, const struct plan *plan, struct fault *fault);

/* A clone in use: mounted in a capsule, or handed out. */
struct mounted_tree {
    const char *path; /* the host path that `root` stands for */
    int root;
    int namespace; /* the template namespace for a single file, which is detached */
};

/* The kernel drops an overmount when the host replaces its file. This restores those, and returns
 * how many, or -1 on failure. */
int overmounts_restore(struct mounts *mounts, const struct plan *plan,
                       const struct mounted_tree *mounted);
