/* Starting a worker: the program portero-ROLE in a bubblewrap sandbox of its own, with no
 * capabilities, an empty environment, and of the host only the system's programs, read-only. It
 * finds its socket at WORKER_SOCKET_FD, and dies with the run. What it writes to stderr reaches the
 * caller as a notice. */
#pragma once

#include "broker/core/rights.h"
#include "broker/shared/worker.h"

enum worker_role {
    WORKER_PROXY,     /* with the host's network, resolver settings and system certificates */
    WORKER_MAIL,      /* the same */
    WORKER_DB,        /* no network */
    WORKER_CONTENT,   /* no network */
    WORKER_GITCONFIG, /* no network */
};

/* Returns the broker's end of the socket at once, blocking, for channel_new(). If the worker cannot
 * start, that shows as end of file. Closing it is how a worker is told to exit. */
int worker_start(struct run *run, enum worker_role role, struct fault *fault);

/* A WORKER_DB that sees the folder of one of the grant's databases at /db, read-only unless
 * `writable`. */
int worker_start_on_database(struct run *run, const struct database *database, bool writable,
                             struct fault *fault);

/* Has `portero run` start portero-vault for a secret: unconfined, with the caller's environment and
 * the name as its argument. Not under the daemon. */
int worker_start_on_host(struct run *run, const char *secret_name, struct fault *fault);
