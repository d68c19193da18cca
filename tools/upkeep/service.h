/* --system, for commands that open their own files as root first, and that also work while the
 * daemon is down. */
#pragma once

#include "broker/daemon/config.h"
#include "tools/record/common.h"

#define CONFIG_HELP                                                                        \
    "  --config FILE       with --system, the daemon's settings, for when it is down; by " \
    "default\n"                                                                            \
    "                      " DAEMON_CONFIG "\n"

/* Fills in at least the state folder and its owner; without --system, nothing. Returns whether the
 * daemon is up, or ends the process. */
bool service_find(const struct arguments *arguments, struct config *service);

void service_become(const struct config *service); /* nothing without --system */
