/* The one way for a grant into the broker and the launcher. */
#pragma once

#include "broker/policy/grant.h"
#include "proto/grant.pb-c.h"

/* Makes a copy that needs nothing of the message, which may be NULL, and has only the guards that
 * the message has. After a fault, *grant is good for nothing but grant_free(). Pure. */
int grant_decode(struct grant **grant, const Portero__Grant *message, struct fault *fault);
