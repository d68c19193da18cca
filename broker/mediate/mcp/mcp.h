/* mcp.NAME: other people's MCP servers, each in a jail of its own. */
#pragma once

#include "broker/mediate/call.h"

/* Asks each server that the asker's grant names, and calls `done` exactly once, perhaps at once,
 * with {"NAME": [{"name": TOOL, "definition": TEXT}...]}. TEXT is the server's own JSON, which the
 * broker never parses. A server that fails has an empty list. */
void mcp_list_servers(struct capsule *asker, void (*done)(void *context, const char *json),
                      void *context);
