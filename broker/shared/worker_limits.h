/* The limits that a worker sets on itself. */
#pragma once

#include "broker/shared/worker.h"

/* Caps the heap and every other private writable mapping. Past it, allocations fail. */
void worker_limit_memory(size_t bytes);

/* For a worker with the host's network, before lockdown_syscalls(). Narrows three calls: clone() to
 * threads, openat() to reading, and socket() to IP, since the host's abstract Unix sockets belong
 * to the network that the worker shares. */
void worker_narrow_network_syscalls(void);
