/* The leak check over a body, whose bytes come in pieces. */
#pragma once

#include "broker/shared/leak.h"

/* Zero it to start. Between pieces it holds at most 24 KiB, the longest spelling of a value. */
struct leak_stream {
    struct buf window;
    uint64_t start; /* of the window, in the stream */
    size_t searched;
};

/* True if a leak ends within these bytes: then do not pass them on. Feeding nothing finds the next.
 */
bool leak_stream_feed(struct leak_stream *stream, const struct leak_rules *rules, const void *bytes,
                      size_t length, struct leak *leak);
void leak_stream_free(struct leak_stream *stream);
