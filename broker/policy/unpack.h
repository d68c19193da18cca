/* The one way for a grant into the broker: from the launcher, checked and compiled. Pure. */
#pragma once

#include "broker/policy/guard.h"
#include "proto/grant.pb-c.h"

typedef struct guards *guards_reader(const Portero__Rules *rules);
struct guards *guards_unpack(const Portero__Rules *rules); /* of grant_encode_compiled() */

/* Makes a copy that needs nothing of the message. */
struct grant *grant_unpack(const Portero__Grant *message, guards_reader *take_guards) NEVER_NULL;
