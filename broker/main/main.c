/* portero-broker: one run, from its launch to its last record. Descriptor 3 is the caller, and 4
 * the launcher. It locks itself down in stages before the agent's command runs: no tracing, no
 * capabilities, a list of system calls, and Landlock. */
#include <sys/resource.h>
#include <time.h>

#include "broker/core/private.h"
#include "broker/observe/witness/tracer.h"
#include "broker/shared/terms.h"
#include "proto/lockdown.h"

enum {
    CALLER_FD = 3,
    LAUNCHER_FD = 4,
};

/* No exec, no fork, no mount, no tracing, and no way to make memory executable. */
static const int allowed_calls[] = {
    /* the state folder, and files through the launcher's trees */
    SCMP_SYS(openat),
    SCMP_SYS(openat2),
    SCMP_SYS(newfstatat),
    SCMP_SYS(statx),
    SCMP_SYS(fstatfs),
    SCMP_SYS(readlinkat),
    SCMP_SYS(getdents64),
    SCMP_SYS(mkdirat),
    SCMP_SYS(renameat),
    SCMP_SYS(renameat2),
    SCMP_SYS(unlinkat),
    SCMP_SYS(umask),
    SCMP_SYS(pread64),
    SCMP_SYS(flock),
    /* sockets: connect is for a granted Unix socket */
    SCMP_SYS(pipe2),
    SCMP_SYS(socketpair),
    SCMP_SYS(socket),
    SCMP_SYS(connect),
    SCMP_SYS(accept4),
    SCMP_SYS(getsockopt),
    SCMP_SYS(setsockopt),
    SCMP_SYS(sendto),
    /* ids, operators, killing a capsule, and the recorder's exit */
    SCMP_SYS(setresuid),
    SCMP_SYS(setresgid),
    SCMP_SYS(getuid),
    SCMP_SYS(geteuid),
    SCMP_SYS(pidfd_open),
    SCMP_SYS(pidfd_send_signal),
    SCMP_SYS(wait4),
    /* once the capsule is up */
    SCMP_SYS(landlock_add_rule),
    SCMP_SYS(landlock_restrict_self),
};

static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* With poll, whoever wakes the loop can hand over its processor. Epoll loses that hint. */
static struct event_base *make_loop(void)
{
    struct event_config *config = event_config_new();
    struct event_base *base = NULL;

    if (!config || event_config_avoid_method(config, "epoll") < 0 ||
        event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV) < 0 ||
        !(base = event_base_new_with_config(config)) || event_base_priority_init(base, 2) < 0)
        die("cannot make an event loop");
    event_config_free(config);
    return base;
}

int main(int argc, char **argv)
{
    lockdown_memory();
    raise_descriptor_limit();
    umask(077);
    tzset(); /* now, while its file can still be read */
    tracer_start();
    core.run.base = make_loop();
    core.run.caller = getuid();
    run_start(CALLER_FD, LAUNCHER_FD,
              argc > 1 && equal(argv[1], TERMS_FLAG) ? terms_accept() : NULL);
    tracer_set_up(&core.run, core.run.ready->grant);
    wire_free((void *)&core.run.ready->grant);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
    run_serve();
}
