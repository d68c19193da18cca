/* A run's limits on memory, processor time and processes, as cgroups of either version that all its
 * capsules share. They lie below or beside the cgroup of the process that makes them. */
#pragma once

#include "proto/fault.h"

enum {
    CGROUPS_MAX = 3,           /* version 1 has a hierarchy for each controller */
    MAX_CPU_PERCENT = 1000000, /* 100 is one core */
};

/* 0 means no limit. */
struct cgroup_limits {
    uint32_t memory_mib, cpu_percent;
};

struct cgroups {
    struct list folders;
    int procs[CGROUPS_MAX];
    size_t count;
    int memory_events; /* -1 without a limit on memory */
};

#define CGROUPS_NONE ((struct cgroups){.memory_events = -1})

/* Adds to `cgroups`. `fix` ends a fault: how whoever calls this gets the right to make one. */
int cgroups_limit(struct cgroups *cgroups, uint64_t name, struct cgroup_limits limits,
                  const char *fix, struct fault *fault);
bool cgroups_limit_processes(struct cgroups *cgroups, uint64_t name, uint64_t most);

/* Only making them tells whether that is allowed. They are removed again at once. */
int cgroups_try(struct cgroup_limits limits, const char *fix, struct fault *fault);
const char *cgroups_fix_for_run(void); /* for `portero run` */

bool cgroups_join(const struct cgroups *cgroups);
bool cgroups_ran_out_of_memory(const struct cgroups *cgroups);
void cgroups_remove(const struct cgroups *cgroups);
void cgroups_remove_named(uint64_t name); /* those that a child made */

/* For the daemon as it starts: moves it into a cgroup below its own, where that is what it takes to
 * make more later. If that fails, so does cgroups_limit(). */
void cgroups_make_room(void);
