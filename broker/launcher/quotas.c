/* The run's limits on memory, processor time, processes and scratch space, which all its capsules
 * share. Under the daemon its quotas hold where the grant has no lower limit, and it makes the
 * cgroups. */
#include "broker/launcher/launcher.h"

#include <inttypes.h>
#include <sys/resource.h>

#include "broker/shared/terms.h"
#include "proto/wire.h"

enum {
    OWN_PROCESSES = 2 /* bwrap and init */
};

static uint32_t lower(uint64_t limit, uint32_t quota)
{
    return quota && (!limit || limit > quota) ? quota : (uint32_t)limit;
}

static int ask_daemon(struct cgroups *cgroups, struct cgroup_limits limits, struct fault *fault)
{
    AUTO_CLOSE int daemon = CGROUPS_FD;
    AUTO_FDS struct wire_fds fds = {0};

    if (!limits.memory_mib && !limits.cpu_percent)
        return 0;
    AUTO_MESSAGE Portero__MadeCgroups *made =
        write_all(daemon, &limits, sizeof(limits)) < 0
            ? NULL
            : wire_receive(daemon, &portero__made_cgroups__descriptor, 4 * KIB, &fds);
    size_t events = limits.memory_mib ? 1 : 0;
    if (made && *made->error)
        return fail(fault, "%s", made->error);
    if (!made || fds.count <= events || fds.count > CGROUPS_MAX)
        return fail(fault, "the system broker made no cgroup for the run's limits; try again");
    for (; cgroups->count < fds.count - events; cgroups->count++)
        cgroups->procs[cgroups->count] = wire_fds_take(&fds, cgroups->count);
    if (events)
        cgroups->memory_events = wire_fds_take(&fds, cgroups->count);
    return 0;
}

int quotas_apply(struct launcher_state *state, struct fault *fault)
{
    static const Portero__Terms none = PORTERO__TERMS__INIT;
    const Portero__Terms *terms = state->setup->system ? state->setup->terms : &none;
    const struct limits *limits = &state->survey.grant->limits;
    uint64_t name = (uint64_t)clock_wall_ns();

    state->scratch.mib = lower(limits->scratch_mib, terms->scratch_mib);
    state->limits = (struct cgroup_limits){lower(limits->memory_mib, terms->memory_mib),
                                           lower(limits->cpu_percent, terms->cpu_percent)};
    state->cgroups = CGROUPS_NONE;
    state->max_processes = limits->processes;
    /* No cgroup limits a real-time process. */
    if (state->limits.cpu_percent && setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0, 0}) < 0)
        return fail_errno(fault, "cannot apply limits.cpuPercent");
    if (state->setup->system)
        return ask_daemon(&state->cgroups, state->limits, fault);
    if (cgroups_limit(&state->cgroups, name, state->limits, cgroups_fix_for_run(), fault) < 0)
        return -1;
    if (limits->processes &&
        cgroups_limit_processes(&state->cgroups, name, limits->processes + OWN_PROCESSES))
        state->max_processes = 0;
    return 0;
}

char *quotas_findings(struct launcher_state *state)
{
    if (scratch_is_exceeded(&state->scratch, true))
        return xformat("the run went past limits.scratchMiB: %" PRIu64
                       ", with what it added to a kept home or its stage",
                       state->scratch.mib);
    if (cgroups_ran_out_of_memory(&state->cgroups))
        return xformat("a process was killed by limits.memoryMiB: %u", state->limits.memory_mib);
    return NULL;
}
