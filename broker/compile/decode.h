/* The one way for a grant into the launcher, and out of a change set. */
#pragma once

#include "broker/policy/grant.h"

enum {
    AGENT_MAX_LENGTH = 128 /* of its name, in bytes */
};
#include "proto/grant.pb-c.h"

/* Makes a copy that needs nothing of the message, which may be NULL, and has only the guards that
 * the message has. After a fault, *grant is NULL. Pure. */
int grant_decode(struct grant **grant, const Portero__Grant *message, struct fault *fault);
