/* What becomes of one connection to the daemon. */
#pragma once

#include <sys/socket.h>

#include "broker/daemon/config.h"

enum session_kind {
    SESSION_RUN,
    SESSION_QUERY,
    SESSION_KINDS,
};

struct client {
    int socket;
    enum session_kind kind;
    struct ucred peer;
};

/* Says why, in the client's protocol, without ever waiting. */
void session_refuse(const struct client *client, const char *why);

/* In a new child of the daemon, with SIGCHLD and SIGTERM blocked. It ends when all that it started
 * has ended, and tells that to end once the pipe `lifeline` has no writer. */
_Noreturn void session_serve(const struct config *config, const struct client *client,
                             int lifeline);
