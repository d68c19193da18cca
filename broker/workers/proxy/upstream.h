/* A connection to a server, along a route that the broker gave: resolve once, check the address,
 * connect to that very address, pass a company proxy, and verify the certificate. */
#pragma once

#include "broker/workers/proxy/http.h"
#include "broker/workers/proxy/lookup.h"
#include "broker/workers/proxy/stream.h"
#include "broker/workers/proxy/tls.h"

enum upstream_state {
    UPSTREAM_RESOLVING,
    UPSTREAM_CONNECTING,
    UPSTREAM_PROXYING,
    UPSTREAM_SECURING,
    UPSTREAM_READY,
    UPSTREAM_FAILED,    /* `problem` says why */
    UPSTREAM_FORBIDDEN, /* `problem` is the address that the route does not permit */
};

struct upstream {
    enum upstream_state state;
    struct stream stream;
    Portero__Route *route; /* NULL for a socket that came connected */
    char *problem;

    struct waker waker;
    struct tls *tls;
    struct buf packed_route;
    struct lookup *lookup;
    struct answer answer;
    size_t tried;
    struct event *timer;
    struct http_message proxy_reply;
};

struct upstream *upstream_dial(const Portero__Route *route, struct resolver *resolver,
                               struct tls *tls, struct waker waker) NEVER_NULL;
struct upstream *upstream_adopt(int fd, struct waker waker) NEVER_NULL; /* takes the fd */
void upstream_free(struct upstream *upstream);                          /* NULL is fine */

/* Works towards UPSTREAM_READY. Returns whether anything changed. */
bool upstream_advance(struct upstream *upstream);

bool upstream_follows(const struct upstream *upstream, const Portero__Route *route);
