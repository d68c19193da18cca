/* A grant as others are told it: as the message that grant_decode() reads, and as JSON. Pure. */
#pragma once

#include "broker/policy/grant.h"
#include "proto/grant.pb-c.h"
#include "proto/wire.h"

/* For the launcher: with `within` and without guards. Fails past GRANT_MAX_MESSAGE. The caller
 * frees this and the next two with wire_free(). */
Portero__Grant *grant_encode(const struct grant *grant, struct fault *fault);

/* To store: with guards and descriptions, and without `within`. It may take twice as much. */
Portero__Grant *grant_encode_resolved(const struct grant *grant, struct fault *fault);

/* For the broker's grant_unpack(): the same, with the guards compiled in place of their text. */
Portero__Grant *grant_encode_compiled(const struct grant *grant, struct fault *fault);

/* What the grant allows, as the JSON object of `portero tools`. The caller frees it. */
char *grant_describe_tools(const struct grant *grant);
