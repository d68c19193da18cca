/* How `portero allow` shows a run's launcher that a person asked: while it runs, a symbolic link in
 * the state folder spells out the request. Neither a broker nor a capsule can make one there. */
#pragma once

#include <inttypes.h>

#include "proto/base.h"

static inline char *allow_ticket_path(const char *state, uint64_t ticket)
{
    return xformat("%s/allow-%016" PRIx64, state, ticket);
}

static inline char *allow_ticket_text(const char *tool, const char *arg)
{
    return xformat("%s %s", tool, arg);
}
