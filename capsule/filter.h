/* The system call filters of a capsule, as BPF that its init installs. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

/* Takes away what could lead out of the namespaces, or leave a set-id file on the host. */
int filter_build(struct buf *out, struct fault *fault);

/* Notifies the broker of calls that change a file or open a whole path; with `all`, of every
 * watched call. Reads relative to a folder's fd are left out by default, since tree walkers make
 * them by the thousand and would run several times slower. */
int filter_build_witness(struct buf *out, bool all, struct fault *fault);

/* In its place, for a stage whose grant has no witness: an overlay needs help to rename a folder.
 */
int filter_build_renames(struct buf *out, struct fault *fault);
