/* Which path a failed command missed. Programs look for many files as a matter of course, so the
 * evidence is their own last words: text of the agent's choosing, which only ever picks a hint. */
#pragma once

#include "proto/base.h"
#include "proto/launch.pb-c.h"

/* A path that the host has and the capsule lacked, or NULL. The caller frees it. */
char *blame_path(const struct list *probed, const Portero__Launch *launch, const char *words);
