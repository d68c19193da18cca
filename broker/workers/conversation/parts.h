/* Turns a message of any of the APIs into parts that have one form. The APIs' shapes do not
 * overlap, so it goes by shape, and a message reads the same in a reply as in the history that
 * repeats it. Trusts nothing in the message. Pure. */
#pragma once

#include "broker/workers/conversation/span.h"
#include "proto/record.pb-c.h"

#define ROLE(name) PORTERO__TURN__ROLE__##name
#define MAX_BODY (64 * MIB) /* of a request, a whole reply or one event, once decoded */

/* All of it is borrowed. */
struct part {
    Portero__Turn__Role role;
    const char *id, *name; /* of a tool call or its result; else "" */
    struct span text;
};

struct part_sink {
    void (*take)(void *context, const struct part *part);
    void *context;
};

/* A text, a message, a block of one, or a list of these. `role` holds where it names none. */
void parts_of(json_t *value, Portero__Turn__Role role, const struct part_sink *sink);

/* One part: a text as it is; a value as JSON with sorted keys, without the hints for caches that
 * clients move from turn to turn. */
void part_of_text(struct span text, Portero__Turn__Role role, const struct part_sink *sink);
void part_of_json(json_t *value, Portero__Turn__Role role, const struct part_sink *sink);
void drop_cache_hints(json_t *value); /* of an object, or of each in a list */

/* A string with any NULs that it holds; empty for another value. */
struct span text_of(const json_t *value);
