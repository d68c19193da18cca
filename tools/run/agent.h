/* Readies an agent's settings for a user's own run, as the grant's `setup` says. */
#pragma once

#include "broker/policy/grant.h"

/* Adds variables and files for /etc to `message`, and says what the user should know. With
 * `quiet`, that is only where a login is kept, and what failed. */
void agent_prepare(const struct grant *grant, Portero__Grant *message, bool quiet);
