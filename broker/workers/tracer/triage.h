/* Which calls need not wait for the broker. This picks out only those that the broker would let
 * through; in doubt, the call is held. */
#pragma once

#include "broker/policy/grant.h"
#include "broker/shared/tracing.h"
#include "broker/workers/tracer/notification.h"

/* A capsule, as far as the tracer knows it. */
struct traced {
    const struct grant *grant;
    enum witness_mode witness;
    bool is_agent; /* only its mounts outlast it */
    int root;      /* of its mounts. With -1, `grant` is only a wider one, and no call passes */
};

enum triage {
    TRIAGE_HOLD,
    TRIAGE_IGNORE, /* let it through; there is nothing to record */
    TRIAGE_PASS,   /* let it through, and tell the broker what is now in `at` */
};

/* For a call that passes, once its `exe` is known. */
bool is_of_a_flood(const struct traced *traced, const struct notification *seen);

enum triage triage(const struct traced *traced, struct notification *seen, enum leeway leeway);
