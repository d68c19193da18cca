/* Moves bytes into a pipe without ever waiting, and reads no more than the pipe has taken. */
#pragma once

#include "broker/core/core.h"

struct pump;

struct pump_owner {
    void (*on_bytes)(void *context, const void *bytes, size_t length); /* before they pass */
    void (*on_end)(void *context); /* either side has closed; the pump may be freed from here */
    void *context;
};

/* Takes `from`, and borrows `to`. */
struct pump *pump_pipe(int from, int to, struct pump_owner owner);

/* Takes `to` and what `bytes` holds, and closes `to` after the last byte. */
struct pump *pump_bytes(struct buf *bytes, int to);

/* Both take NULL. */
bool pump_is_running(const struct pump *pump);
void pump_free(struct pump *pump);
