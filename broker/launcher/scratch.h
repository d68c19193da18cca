/* What a run's capsules can write outside their scopes. Each one's /tmp, /var/tmp, /dev/shm and
 * home are folders of one tmpfs, whose size the kernel enforces. Kept homes and a stage lie on a
 * disk, where nothing can; under `limits.scratchMiB` their growth is measured. */
#pragma once

#include "broker/launcher/mounts.h"

struct usage {
    int64_t bytes, files;
};

struct measured {
    int folder;
    struct usage at_start, grown;
    struct usage free; /* on its file system, when `grown` was taken */
};

struct scratch {
    uint64_t mib; /* the run's limit; 0 if it has none */
    int tmpfs;    /* mounted in the template namespace */
    struct measured *measured;
    size_t measured_count;
    int64_t may_walk_ms, must_walk_ms;
    bool exceeded;
};

enum {
    SCRATCH_CHECK_EVERY_MS = 50
};

/* scratch.c */
int scratch_open(struct scratch *scratch, struct mounts *mounts, struct fault *fault);

/* Into an empty sandbox, which `owner` names until scratch_release(). `mode` is that of the new
 * folder, which belongs to the capsule. A mount point that is missing is made. */
int scratch_attach(const struct scratch *scratch, struct mounts *mounts, pid_t owner, int root,
                   int namespace, const char *path, mode_t mode);
void scratch_release(const struct scratch *scratch, struct mounts *mounts, pid_t owner);

/* scratch_disk.c. From now on, what this folder grows by counts, if the run has a limit. The
 * caller keeps it open. */
int scratch_measure(struct scratch *scratch, int folder, const char *what, struct fault *fault);
/* Unless it must be `exact`, it walks only when that is likely to matter. */
bool scratch_is_exceeded(struct scratch *scratch, bool exact);
