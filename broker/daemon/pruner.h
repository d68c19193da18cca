/* Retention of the system's store. The daemon only keeps the time: `portero prune` does the work,
 * as the service account. */
#pragma once

#include "broker/daemon/config.h"

struct pruner {
    pid_t pid;      /* of the last one, or 0 */
    int64_t due_ms; /* 0 for at once */
};

/* Starts one if it is due. Returns how long poll() may wait, in ms or as -1. */
int pruner_tend(struct pruner *pruner, const struct config *config);
