/* What every worker program has in common: its socket, and the limits that it sets on itself. */
#pragma once

#include "proto/base.h"

enum {
    WORKER_SOCKET_FD = 3,          /* to the broker; the worker exits when it closes */
    SOURCE_MAX_SIZE = 1024 * 1024, /* a snapshot of what was read is cut here */
    MAX_FINDINGS = 4,              /* of the content worker, for one attempt */
    MAX_EXCERPT = 2048,
};

/* Each runs as portero-ROLE in a bubblewrap sandbox of its own, with no capabilities, an empty
 * environment, and of the host only the system's programs, read-only. It dies with the run. */
enum worker_role {
    WORKER_PROXY, /* with the host's network, resolver settings and system certificates */
    WORKER_MAIL,  /* the same */
    WORKER_DB,    /* the rest have no network */
    WORKER_CONTENT,
    WORKER_BACKUP,
};

/* Caps the heap and every other private writable mapping. Past it, allocations fail. */
void worker_limit_memory(size_t bytes);

/* For a worker with the host's network, before lockdown_syscalls(). Narrows three calls: clone() to
 * threads, openat() to reading, and socket() to IP, since the host's abstract Unix sockets belong
 * to the network that the worker shares. */
void worker_narrow_network_syscalls(void);
