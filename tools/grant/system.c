/* What a grant may not say under the system broker. Pure. */
#include <inttypes.h>

#include "tools/grant/load.h"

int grant_check_for_system(const struct grant *grant, const struct limits *quotas,
                           struct fault *fault)
{
    const struct {
        const char *key;
        uint64_t limit, quota;
    } bounded[] = {{"memoryMiB", grant->limits.memory_mib, quotas->memory_mib},
                   {"cpuPercent", grant->limits.cpu_percent, quotas->cpu_percent},
                   {"scratchMiB", grant->limits.scratch_mib, quotas->scratch_mib}};

    if (grant->limits.processes >= quotas->processes)
        return fail(fault,
                    "limits.processes must be below the system broker's quotas.processes (%" PRIu64
                    ")",
                    quotas->processes);
    for (size_t i = 0; i < COUNT(bounded); i++)
        if (bounded[i].quota && bounded[i].limit > bounded[i].quota)
            return fail(fault,
                        "limits.%s must be at most the system broker's quotas.%s (%" PRIu64 ")",
                        bounded[i].key, bounded[i].key, bounded[i].quota);
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail && grant->entries[i].jail->home_name)
            return fail(fault,
                        "%s: under the system broker a jail cannot keep a \"home\", because the "
                        "caller could change it between runs; take that out",
                        grant->entries[i].name);
    return 0;
}
