/* The ways to a private scope other than the file tools: a database that lies in one, and an MCP
 * server's grant, which may otherwise be wider than the agent's. */
#pragma once

#include "broker/policy/decide.h"

/* `path` is absolute and clean. */
bool private_covers(const struct grant *grant, const char *path);

/* Fails if the jail of `server`, an entry of `grant`, could read private data and leave no mark. */
int private_check_server(const struct grant *grant, const struct grant_entry *server,
                         struct fault *fault);
