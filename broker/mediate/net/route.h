/* Where a worker is to connect for a host: --connect-to, and the addresses that the grant names.
 * Pure. */
#pragma once

#include "broker/policy/grant.h"
#include "proto/worker_proxy.pb-c.h"

struct route {
    Portero__Route message; /* borrows from the launch, the URL and the entry */
    char *named[64];
};

/* `url` has no path for a tunnel. `entry` is what permits the request, or NULL. */
void route_find(const Portero__Launch *launch, const struct url *url,
                const struct grant_entry *entry, struct route *route);
