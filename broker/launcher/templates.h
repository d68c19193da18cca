/* Carrying out a plan: each point becomes a tree in the stage, with its covers laid. Capsules and
 * handed-out descriptors get clones of those trees, and never the host's own mounts. */
#pragma once

#include "broker/launcher/mounts.h"
#include "broker/launcher/plan.h"

/* Stages every point that is not staged yet. */
int stage_plan(struct mounts *mounts, struct plan *plan, struct fault *fault);

/* A detached clone of a path within a point, or -1 with errno set. */
int stage_clone(struct mounts *mounts, const struct plan *plan, const char *path, bool writable);

/* The same for a whole point, as programs in a capsule are to see it. */
int stage_clone_shown(struct mounts *mounts, const struct plan *plan, const struct point *point);

/* The kernel refuses to rename or remove a name that is a mount point anywhere in the caller's
 * namespace. So pins lie in copies of the writable trees that nothing can reach, and files still
 * move freely in the visible ones. Returns the folder in the stage that holds those copies, under
 * masks and with mode 0; each capsule needs a read-only clone of it. */
int stage_hold(struct mounts *mounts, const struct plan *plan, struct fault *fault);

/* A clone in use: mounted in a capsule, or handed out. */
struct instance {
    const char *path; /* the host path that `root` stands for */
    int root;
    int namespace; /* the stage's for a single file, which is detached */
};

/* The kernel drops a cover when the host replaces its file. This lays such covers again, and
 * returns how many; or -1 if one could not be laid. */
int stage_mend(struct mounts *mounts, const struct plan *plan, const struct instance *instance);
