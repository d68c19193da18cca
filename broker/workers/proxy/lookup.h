/* Looks names up with the system's resolver, in threads, so that the loop never waits. */
#pragma once

#include <event2/event.h>

#include "broker/workers/proxy/address.h"

struct resolver;
struct lookup;

struct answer {
    struct address addresses[16];
    size_t count;
    const char *problem; /* if there are none */
};

struct resolver *resolver_new(struct event_base *base) NEVER_NULL;

/* For what needs no resolver: addresses, and localhost with its subdomains. */
bool lookup_locally(const char *host, struct answer *answer);

/* Calls `done` from the loop, unless it is cancelled before then. */
struct lookup *lookup_start(struct resolver *resolver, const char *host,
                            void (*done)(void *context, const struct answer *answer),
                            void *context) NEVER_NULL;
void lookup_cancel(struct lookup *lookup); /* NULL is fine */
