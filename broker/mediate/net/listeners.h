/* The listeners that a capsule gets, and the names that lead to them. With these, programs that
 * know nothing of proxies, such as psql, ssh or an older Node, reach what is granted. */
#pragma once

#include "broker/core/capsule.h"

#define PROXY_ADDRESS "127.0.0.1"
enum {
    PROXY_PORT = 18807
};

/* Fills in capsule->doors, and adds lines for /etc/hosts. */
void doors_plan(struct capsule *capsule, struct buf *hosts);

/* For the name server: the address at which `host` has doors, or NULL. Each request or connection
 * there is then decided like any other. `capsule` is NULL once it has ended. */
const char *doors_find(const struct capsule *capsule, const struct grant *grant, const char *host);
void doors_free(struct capsule *capsule);
