/* Reads the usage out of a model API's reply, be it one JSON object or a stream of events. Pure. */
#pragma once

#include "broker/workers/proxy/inbound.h"

struct meter {
    Portero__Api api;
    bool is_stream;
    bool hides_usage; /* drop the Chat chunk that only the proxy asked for */
    Portero__Usage usage;

    struct buf held; /* the reply, or the event that is arriving */
    size_t line_start;
    bool has_input, has_output;
};

void meter_init(struct meter *meter, Portero__Api api, bool hides_usage);
void meter_free(struct meter *meter);

/* Both pass the reply on to `sink`. */
void meter_feed(struct meter *meter, const uint8_t *bytes, size_t length, inbound_sink *sink,
                void *context);
void meter_finish(struct meter *meter, inbound_sink *sink, void *context);
