/* What every worker program has in common: its socket, and the limits that it sets on itself. */
#pragma once

#include "proto/base.h"

enum {
    WORKER_SOCKET_FD = 3 /* to the broker; the worker exits when it closes */
};

/* Caps the heap and every other private writable mapping. Past it, allocations fail. */
void worker_limit_memory(size_t bytes);

/* For a worker with the host's network, before lockdown_syscalls(). Narrows three calls: clone() to
 * threads, openat() to reading, and socket() to IP, since the host's abstract Unix sockets belong
 * to the network that the worker shares. */
void worker_narrow_network_syscalls(void);
