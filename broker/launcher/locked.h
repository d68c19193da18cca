/* Mounts that stay in place when their namespace ends.
 *
 * When a mount namespace ends, older kernels (6.1 among them) pull its mounts apart, and whoever
 * still holds one of its folders sees what the masks hid. What a locked mount hides stays hidden.
 * The kernel locks every mount of a namespace that it copies for another user namespace. */
#pragma once

#include "broker/launcher/mounts.h"

/* Makes a locked copy of a detached folder the root of a new mount namespace. Returns that root, at
 * which ".." ends, and sets *namespace. Unlike a detached tree before Linux 6.15, this one can be
 * mounted on later. */
int locked_tree_new(struct mounts *mounts, int tree, int *namespace);

/* Replaces all the mounts of a capsule's namespace with locked copies, and moves the processes that
 * stand at `root` to the new root, which it returns. */
int locked_replace_root(struct mounts *mounts, int namespace, int root);
