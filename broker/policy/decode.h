/* The one way for a grant into the broker and the launcher. */
#pragma once

#include "broker/policy/grant.h"
#include "proto/grant.pb-c.h"

/* A copy that needs nothing of the message, which may be NULL. It has only the guards that the
 * message has. Pure. */
struct grant *grant_decode(const Portero__Grant *message, struct fault *fault);
