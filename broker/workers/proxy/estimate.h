/* The worst case of a request to a model API, in tokens. It trusts nothing in the body. Pure. */
#pragma once

#include "proto/buf.h"
#include "proto/keys.pb-c.h"

/* NULL for a route that is not metered. Unless it is free, it is unbounded until its body is read.
 */
Portero__Estimate *estimate_new(const char *method, const char *path);
void estimate_add_header(Portero__Estimate *estimate, const char *name); /* in lower case */
void estimate_read(Portero__Estimate *estimate, const void *body, size_t length);
void estimate_free(Portero__Estimate *estimate);

/* Makes a Chat Completions stream report its usage. */
void estimate_ask_usage(struct buf *body);
