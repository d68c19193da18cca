/* Connects to the system daemon, and trusts only a socket on which root listens. */
#include "broker/shared/daemon_socket.h"

#include <stdio.h>
#include <sys/socket.h>

#include "proto/base.h"
#include "proto/surroundings.h"

int daemon_address(struct sockaddr_un *address, const char *path)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path, sizeof(address->sun_path), "%s", path);
    errno = ENAMETOOLONG;
    return (size_t)length < sizeof(address->sun_path) ? 0 : -1;
}

int daemon_dial(const char *path)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;

    if (fd < 0 || daemon_address(&address, path) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return take_fd(&fd);
}

const char *daemon_socket_path(void)
{
    const char *named = getenv(DAEMON_SOCKET_VARIABLE);
    return named && *named ? named : DAEMON_SOCKET;
}

void daemon_require_root(int fd, const char *path)
{
    struct ucred peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 || peer.uid)
        die("%s is not the system broker: it is not root that listens there", path);
}

int daemon_connect(const char *suffix)
{
    AUTO_FREE char *path = xformat("%s%s", daemon_socket_path(), suffix);
    int fd = daemon_dial(path), cause = errno;

    if (fd < 0 && place_is_capsule())
        die("the system broker cannot be reached from a capsule");
    if (fd < 0)
        die("cannot reach the system broker at %s: %s. Start it with `systemctl start "
            "portero-daemon`, or name its socket in " DAEMON_SOCKET_VARIABLE,
            path, strerror(cause));
    daemon_require_root(fd, path);
    return fd;
}
