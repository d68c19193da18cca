/* What every worker program has in common with the broker: its socket, its role and some sizes. */
#pragma once

#include "proto/base.h"

enum {
    WORKER_SOCKET_FD = 3,          /* to the broker; the worker exits when it closes */
    SOURCE_MAX_SIZE = 1024 * 1024, /* a snapshot of what was read is cut here */
    MAX_FINDINGS = 4,              /* of the content worker, for one attempt */
    MAX_EXCERPT = 2048,
    MAX_KEPT_BODY = 2 * 1024 * 1024, /* under `keep`, a body that left is cut here */
    MAX_KEPT_PART = 8 * 1024 * 1024, /* a larger part of a conversation has only its hash */
};

/* Each runs as portero-ROLE in a bubblewrap sandbox of its own, with no capabilities, an empty
 * environment, and of the host only the system's programs, read-only. It dies with the run. */
enum worker_role {
    WORKER_PROXY, /* with the host's network, resolver settings and system certificates */
    WORKER_MAIL,  /* the same */
    WORKER_PG,    /* the same */
    WORKER_DB,    /* the rest have no network */
    WORKER_CONTENT,
    WORKER_BACKUP,
    WORKER_CONVERSATION,
    WORKER_LOADER,  /* the launcher's own */
    WORKER_SOURCES, /* it alone has no sandbox; see launcher/workers.c */
};
