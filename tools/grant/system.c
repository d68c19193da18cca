/* What a grant may not say under the system broker. Pure. */
#include <inttypes.h>

#include "tools/grant/load.h"

int grant_check_for_system(const struct grant *grant, uint64_t processes, struct fault *fault)
{
    if (grant->limits.processes >= processes)
        return fail(fault,
                    "limits.processes must be below the system broker's quotas.processes (%" PRIu64
                    ")",
                    processes);
    if (grant->limits.memory_mib)
        return fail(fault, "the system broker cannot apply limits.memoryMiB; take it out, and set "
                           "MemoryMax= on portero-daemon.service");
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail && grant->entries[i].jail->home_name)
            return fail(fault,
                        "%s: under the system broker a jail cannot keep a \"home\", because the "
                        "caller could change it between runs; take that out",
                        grant->entries[i].name);
    return 0;
}
