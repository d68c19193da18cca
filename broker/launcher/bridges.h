/* The command that the jail of an MCP server runs: the bridge, with the server's own words. Pure.
 */
#pragma once

#include "broker/policy/grant.h"
#include "proto/grant.pb-c.h"

/* Puts it in the place of each server's `command`, in the message made from that resolved grant. */
void bridges_set_commands(Portero__Rules *message, const struct grant *grant);
