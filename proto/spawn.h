/* Starting a program with exactly the descriptors that it should have. */
#pragma once

#include <sys/types.h>

#include "proto/base.h"

enum {
    SPAWN_MAX_FDS = 8
};

struct spawn {
    const char *path;
    char *const *argv;
    char *const *environment; /* NULL: empty */
    /* fds[N] becomes descriptor N, or /dev/null where it is -1. Every other one is closed. */
    int fds[SPAWN_MAX_FDS];
    size_t fd_count;
    bool own_session;
    /* Spares a copy of the caller's memory. Only for a caller with one thread, no handler for a
     * signal that may come, and no `before_exec`. */
    bool by_vfork;
    /* Optional, in the child. Returning false ends it with status 125. */
    bool (*before_exec)(void *context);
    void *context;
};

/* The child's pid, or -1. If exec fails, the child says so on its stderr and exits with 125. */
pid_t spawn(const struct spawn *how);
