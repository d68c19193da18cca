/* Retention of a user's own store, from their settings file. */
#pragma once

#include "broker/shared/retention.h"

#define SETTINGS_FILE ".config/portero/settings.json" /* below the home */

int retention_load(struct retention *retention, struct fault *fault);

/* Once an hour, starts `portero prune` and does not wait for it. Without a settings file it costs
 * one system call. */
void retention_after_run(void);
