/* The system daemon's two sockets: one for runs, and one for queries. */
#pragma once

#include <sys/un.h>

#define DAEMON_SOCKET "/run/portero-daemon/daemon.sock"
#define DAEMON_STATE "/var/lib/portero" /* like the socket, by default */
#define DAEMON_SOCKET_VARIABLE "PORTERO_SYSTEM_SOCKET"
#define QUERY_SUFFIX ".desk" /* after the socket for runs, it names the one for queries */

/* The socket for runs that callers use: the default, unless the variable names another. */
const char *daemon_socket_path(void);

int daemon_address(struct sockaddr_un *address, const char *path);
int daemon_dial(const char *path); /* -1 with errno set */

/* Both end the process unless root listens there. `suffix` is "" or QUERY_SUFFIX. */
void daemon_require_root(int fd, const char *path);
int daemon_connect(const char *suffix);
