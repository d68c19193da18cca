/* portero-sender: POSTs what its parent gives it, so that the parent loads no TLS library and
 * parses no reply. It needs no namespace, and so runs under a hardened unit. It trusts its parent,
 * which chooses what a host may be sent. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "broker/shared/landlock_rights.h"
#include "broker/shared/sender.h"
#include "broker/shared/worker_limits.h"
#include "broker/workers/sender/http.h"
#include "proto/lockdown.h"

#define MAX_MEMORY (128 * MIB)

/* Beside the network: reading certificates and resolver settings, and libcurl's look-up thread. */
static const int calls[] = {
    SCMP_SYS(socket),      SCMP_SYS(socketpair), SCMP_SYS(connect),
    SCMP_SYS(bind),        SCMP_SYS(sendto),     SCMP_SYS(sendmmsg),
    SCMP_SYS(getsockopt),  SCMP_SYS(setsockopt), SCMP_SYS(getsockname),
    SCMP_SYS(getpeername), SCMP_SYS(pipe2),      SCMP_SYS(eventfd2),
    SCMP_SYS(openat),      SCMP_SYS(newfstatat), SCMP_SYS(sched_getaffinity),
    SCMP_SYS(uname),       SCMP_SYS(clone),      SCMP_SYS(set_robust_list),
    SCMP_SYS(rseq),        SCMP_SYS(getuid),     SCMP_SYS(geteuid),
    SCMP_SYS(getgid),      SCMP_SYS(getegid),
};

static const char *const readable[] = {
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
};

/* It runs as the owner of the state folder, so only Landlock, where the kernel has it, keeps it
 * from reading the signing key. The system call filter forbids writing. */
static void confine_reading(void)
{
    uint64_t handled = LANDLOCK_READ;
    AUTO_CLOSE int ruleset =
        (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

    if (ruleset < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM))
        return;
    for (size_t i = 0; i < COUNT(readable); i++) {
        AUTO_CLOSE int at = open(readable[i], O_PATH | O_CLOEXEC);
        if (landlock_allow(ruleset, at, handled) < 0)
            die("cannot add a Landlock rule for %s: %s", readable[i], strerror(errno));
    }
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        die("cannot enter Landlock: %s", strerror(errno));
}

int main(void)
{
    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    worker_limit_memory(MAX_MEMORY);
    http_start();
    confine_reading();
    worker_narrow_network_syscalls();
    lockdown_syscalls(calls, COUNT(calls));

    for (;;) {
        AUTO_MESSAGE Portero__Post *post =
            wire_receive(WORKER_SOCKET_FD, &portero__post__descriptor, SENDER_MAX_POST, NULL);
        Portero__Posted posted = PORTERO__POSTED__INIT;

        if (post)
            http_post(post, &posted);
        if (!post || wire_send(WORKER_SOCKET_FD, &posted.base, NULL, 0) < 0)
            _exit(0);
    }
}
