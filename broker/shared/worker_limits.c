#include "broker/shared/worker_limits.h"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/resource.h>
#include <sys/socket.h>

void worker_limit_memory(size_t bytes UNUSED)
{
#ifndef __SANITIZE_ADDRESS__ /* its shadow memory would count */
    struct rlimit limit;

    if (getrlimit(RLIMIT_DATA, &limit) < 0 ||
        (limit.rlim_cur > bytes && setrlimit(RLIMIT_DATA, &(struct rlimit){bytes, bytes}) < 0))
        die("cannot limit a worker's memory: %s", strerror(errno));
#endif
}

void worker_narrow_network_syscalls(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    uint32_t refuse = SCMP_ACT_ERRNO(EACCES);
    bool failed = !filter;

    failed = failed || seccomp_rule_add(filter, refuse, SCMP_SYS(clone), 1,
                                        SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0)) < 0;
    for (scmp_datum_t flag = 1; flag <= O_TRUNC && !failed; flag <<= 1)
        if (flag & (O_ACCMODE | O_CREAT | O_TRUNC))
            failed = seccomp_rule_add(filter, refuse, SCMP_SYS(openat), 1,
                                      SCMP_A2(SCMP_CMP_MASKED_EQ, flag, flag)) < 0;
    for (scmp_datum_t family = 0; family < AF_INET6 && !failed; family++)
        if (family != AF_INET)
            failed = seccomp_rule_add(filter, refuse, SCMP_SYS(socket), 1,
                                      SCMP_A0(SCMP_CMP_EQ, family)) < 0;
    if (failed ||
        seccomp_rule_add(filter, refuse, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_GT, AF_INET6)) < 0 ||
        seccomp_load(filter) < 0)
        die("cannot install a worker's system call filter");
    seccomp_release(filter);
}
