/* A stored secret as the login of a request that Portero itself makes, and not an agent. */
#pragma once

#include "broker/secrets/stored.h"

/* Starts zeroed, but for `name`. */
struct login {
    const char *name;
    struct secret secret; /* with its value, even if a command gives that */
    struct locked header; /* "Authorization: Bearer VALUE", or as the secret says */
    int64_t fetched_ms;   /* when its command last ran */
};

/* Reads the secret anew, so that a change applies to the next request. It is the caller's own or,
 * for root under --system, else the system broker's. From here on there is no core dump. */
int login_read(struct login *login, struct fault *fault);

/* The same, and fails unless it may go to `url`: one of its hosts, over TLS or on loopback. */
int login_prepare(struct login *login, const struct url *url, struct fault *fault);

/* Whether a server's text repeats the value, or the start of it, as it was stored or sent. */
bool login_is_echoed(const struct login *login, const void *text, size_t length);

void login_free(struct login *login);
