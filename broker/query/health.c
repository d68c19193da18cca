/* Trusts only a socket on which root listens, and not the daemon's speed. */
#include "broker/query/health.h"

#include <poll.h>
#include <sys/socket.h>

#include "broker/shared/daemon_socket.h"
#include "proto/wire.h"

const char *health_name(enum health health)
{
    return (const char *[]){"ok", "down", "silent", "refusing", "full"}[health];
}

int health_dial(struct fault *fault)
{
    AUTO_FREE char *path = xformat("%s" QUERY_SUFFIX, daemon_socket_path());
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;
    struct ucred peer;

    if (fd < 0 || daemon_address(&address, path) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return fail(fault,
                    "cannot reach the system broker at %s: %s; see `systemctl status "
                    "portero-daemon`",
                    path, strerror(errno));
    return peer.uid ? fail(fault, "it is not root that listens on %s", path) : take_fd(&fd);
}

enum health health_judge(const Portero__QueryReply *greeting, struct fault *fault)
{
    if (greeting && !*greeting->error && !greeting->full)
        return HEALTH_OK;
    fault_set(fault, 0, "%s",
              !greeting ? "the system broker did not answer; see `journalctl -u portero-daemon`"
              : *greeting->error
                  ? greeting->error
                  : "the system broker's store is full, so runs are refused; make room with "
                    "`portero prune --system`, or raise storeMiB");
    return !greeting ? HEALTH_SILENT : *greeting->error ? HEALTH_REFUSING : HEALTH_FULL;
}

enum health health_check(int64_t patience_ms, struct fault *fault)
{
    struct wire_reader reader = {.type = &portero__query_reply__descriptor,
                                 .max_size = MAX_GREETING};
    AUTO_MESSAGE Portero__QueryReply *greeting = NULL;
    AUTO_CLOSE int fd = health_dial(fault);
    int64_t deadline = clock_steady_ms() + patience_ms, left;

    if (fd < 0)
        return HEALTH_DOWN;
    while (wire_read(&reader, fd, &greeting, NULL) == WIRE_AGAIN &&
           (left = deadline - clock_steady_ms()) > 0)
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)left);
    wire_reader_free(&reader);
    return health_judge(greeting, fault);
}
