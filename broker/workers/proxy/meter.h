/* Cuts a model API's reply into the pieces that report usage: one JSON object, or each event of a
 * stream. It holds at most 32 MiB of one reply, and 128 MiB of all replies together. */
#pragma once

#include "broker/workers/proxy/inbound.h"
#include "broker/workers/proxy/usage.h"

struct meter {
    bool is_reading, is_stream;
    bool hides_usage; /* drop the Chat chunk that only the proxy asked for */
    struct usage_reader reader;

    struct buf held; /* the reply, or the event that is arriving */
    size_t line_start;
};

void meter_init(struct meter *meter, const Portero__Credential *credential);
void meter_free(struct meter *meter);

/* Both pass the reply on to `sink`. */
void meter_feed(struct meter *meter, const uint8_t *bytes, size_t length, inbound_sink *sink,
                void *context);
void meter_finish(struct meter *meter, inbound_sink *sink, void *context);
