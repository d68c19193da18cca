/* The parts of portero-serve, the process that holds the token and the way to the store. */
#pragma once

#include <sys/types.h>

#include "proto/fault.h"
#include "tools/console/serve.h"
#include "tools/console/token.h"

/* One of the console's other programs. Its stderr is a pipe, never the terminal. */
struct child {
    const char *role;
    pid_t pid;
    int socket; /* the other end is its SERVE_PEER_FD */
    int errors;
};

/* `listener` becomes its SERVE_LISTENER_FD, unless that is -1. */
int child_start(struct child *child, const char *role, char *const *arguments, int listener,
                struct fault *fault);

/* Ends it if need be, and says how it ended. */
void child_finish(struct child *child, struct fault *fault);

struct site {
    char *state_path;
    int state;
    const char *copy; /* --store: read this instead, and show nothing live */
    int changes; /* the socket to portero-changes, or -1 where there are no changes to review */
    struct refusals_memo *memo;        /* shared by every query's process */
    bool is_system;                    /* it serves the system broker's state folder */
    const Portero__Approver *approver; /* whose token a query has; NULL for the shared one */
};

/* Answers a query whose token was right, on `socket`. It locks its process down, so each query
 * gets a process of its own; that also keeps a long or failed one from holding up the rest. */
void api_answer(const struct site *site, const Portero__ConsoleQuery *query, int socket);

/* Serves portero-console's queries on the loop, and breaks the loop if it leaves. */
struct event_base;
void jobs_start(struct event_base *base, const struct site *site, int console_socket);

/* Sends the answer to /health, now or later. */
struct channel;
void health_answer(struct event_base *base, const struct site *site, struct channel *console,
                   uint64_t id);
