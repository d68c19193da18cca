/* A run's cgroups under the daemon. They are root's, so the caller can neither change nor leave
 * them, and are made only for a run that has a limit. */
#pragma once

#include "broker/daemon/config.h"

/* Fails if the quotas that need a cgroup cannot be applied on this host. */
int quotas_check(const struct config *config, const char *config_path, struct fault *fault);

/* In a session that is still root. Starts a child that makes the cgroups, named by the session's
 * pid, which the launcher asks for. Returns the launcher's end of a socket to it, or -1. */
int quotas_offer(void);
