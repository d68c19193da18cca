/* An MCP server's grant may be wider than the agent's, but not around a private scope. */
#pragma once

#include "broker/policy/grant.h"

/* Fails if the jail of `server`, an entry of `grant`, could read private data and leave no mark. */
int private_check_server(const struct grant *grant, const struct grant_entry *server,
                         struct fault *fault);
