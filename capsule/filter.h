/* The system call filters of a capsule, as BPF that its init installs. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

/* Takes away what could lead out of the namespaces, or leave a set-id file on the host. */
int filter_build(struct buf *out, struct fault *fault);

/* Each includes the one before. */
enum watching {
    WATCH_CHANGES, /* and connections */
    WATCH_OPENS,   /* of files, and not of folders */
    WATCH_ALL,
};

/* Notifies the broker of those calls. */
int filter_build_witness(struct buf *out, enum watching what, struct fault *fault);

/* In its place, for a stage whose grant has no witness: an overlay needs help to rename a folder.
 */
int filter_build_renames(struct buf *out, struct fault *fault);
