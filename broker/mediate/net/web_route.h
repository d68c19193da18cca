/* How the proxy is to reach a host: --connect-to, the caller's upstream proxy, and the addresses
 * that the grant names. Pure. */
#pragma once

#include "broker/policy/grant.h"
#include "proto/worker_proxy.pb-c.h"

struct routes;

/* `environment` is the caller's, as NAME=VALUE. Fails for a malformed --connect-to. */
struct routes *routes_new(char *const *connect_to, size_t connect_to_count,
                          char *const *environment, size_t environment_count, struct fault *fault);
void routes_free(struct routes *routes);

struct route {
    Portero__Route message; /* borrows from the routes, the URL and the entry */
    char *named[64];
};

/* `url` has no path for a tunnel, which passes the upstream proxy only if it `may_chain`. `entry`
 * is what permits the request, or NULL. Fails if the upstream proxy is needed but unusable; the
 * host and the port are filled in even then. */
int routes_find(const struct routes *routes, const struct url *url, const struct grant_entry *entry,
                bool may_chain, struct route *route, struct fault *fault);
