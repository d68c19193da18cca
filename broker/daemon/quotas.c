/* The child has root's uid and no capability. All that it reads is two numbers, from a launcher
 * that has not started anything yet, and then it ends. */
#include "broker/daemon/quotas.h"

#include <sys/socket.h>

#include "broker/shared/cgroups.h"
#include "proto/daemon.pb-c.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

#define FIX                                                                                   \
    "An administrator can set Delegate=yes on portero-daemon.service, or give its container " \
    "a writable /sys/fs/cgroup"

int quotas_check(const struct config *config, const char *config_path, struct fault *fault)
{
    struct cgroup_limits limits = {(uint32_t)config->quotas.memory_mib,
                                   (uint32_t)config->quotas.cpu_percent};

    return cgroups_try(limits, FIX, fault) < 0
               ? fail(fault, "%s: quotas: %s", config_path, fault->text)
               : 0;
}

static _Noreturn void serve_launcher(int launcher, pid_t session)
{
    Portero__MadeCgroups made = PORTERO__MADE_CGROUPS__INIT;
    struct cgroups cgroups = CGROUPS_NONE;
    struct cgroup_limits limits;
    int fds[CGROUPS_MAX + 1];
    struct fault fault;

    lockdown_capabilities(NULL, 0);
    if (dup2(launcher, STDIN_FILENO) < 0 || close_range(STDERR_FILENO + 1, ~0U, 0) < 0 ||
        recv(STDIN_FILENO, &limits, sizeof(limits), MSG_WAITALL) != sizeof(limits))
        _exit(0);
    cgroups_remove_named((uint64_t)session); /* left by a daemon that was killed */
    if (cgroups_limit(&cgroups, (uint64_t)session, limits, FIX, &fault) < 0)
        made.error = fault.text;
    memcpy(fds, cgroups.procs, sizeof(cgroups.procs));
    fds[cgroups.count] = cgroups.memory_events;
    _exit(wire_send(STDIN_FILENO, &made.base, fds, cgroups.count + (fds[cgroups.count] >= 0)) < 0);
}

int quotas_offer(void)
{
    pid_t session = getpid();
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    AUTO_CLOSE int launchers = ends[0], own = ends[1];
    pid_t child = fork();
    if (child == 0)
        serve_launcher(own, session);
    return child < 0 ? -1 : take_fd(&launchers);
}
