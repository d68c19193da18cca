/* portero-inspect: looks into one piece of hostile content for `portero serve`, and exits. After
 * its lockdown it can open nothing, so a simulation cannot perform or store anything. */
#include <jansson.h>
#include <sys/resource.h>

#include "proto/lockdown.h"
#include "proto/wire.h"
#include "tools/console/inspect/inspect.h"

enum {
    CPU_SECONDS = 20
};

static void limit(int resource, rlim_t most)
{
    struct rlimit now;

    if (getrlimit(resource, &now) < 0 ||
        (now.rlim_cur > most && setrlimit(resource, &(struct rlimit){most, most}) < 0))
        die("cannot set a limit: %s", strerror(errno));
}

int main(void)
{
    AUTO_BUF struct buf json = BUF(SERVE_MAX_ANSWER / 2);
    enum status status = STATUS_OK;

    lockdown_memory();
    limit(RLIMIT_CPU, CPU_SECONDS);
#ifndef __SANITIZE_ADDRESS__
    limit(RLIMIT_AS, 1024 * MIB);
#endif
    json_object_seed(0);
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(NULL, 0);

    AUTO_MESSAGE Portero__Inspection *inspection =
        wire_receive(SERVE_PEER_FD, &portero__inspection__descriptor, SERVE_MAX_INSPECTION, NULL);
    if (!inspection)
        die("`portero serve` starts this program");
    if (inspection->reveal)
        inspect_reveal(inspection->reveal, &json);
    else if (inspection->bundle.len)
        inspect_report(inspection, &json);
    else if (*inspection->run)
        inspect_conversation(inspection, &json);
    else
        status = inspect_simulate(inspection->simulate.data, inspection->simulate.len, &json);
    answer_send(SERVE_PEER_FD, status, &json, false);
    return 0;
}
