/* The caller's upstream proxy: http_proxy and its like, which mean what they mean to curl. Pure. */
#pragma once

#include "proto/fault.h"
#include "proto/worker_proxy.pb-c.h"

struct chain;

/* `variables` are NAME=VALUE. */
struct chain *chain_new(char *const *variables, size_t count) NEVER_NULL;
void chain_free(struct chain *chain);

/* Fills in the route's `proxy_` fields, which then borrow from `chain`, if it is to pass an
 * upstream proxy. Fails if that proxy's variable is unusable. */
int chain_apply(const struct chain *chain, Portero__Route *route, struct fault *fault);
