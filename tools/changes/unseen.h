/* Paths of a direct run that could not be looked at when it ended, as in a folder that it closed.
 */
#pragma once

#include "tools/changes/set.h"

/* Adds those that can be looked at now to `set->list`, in memory. Returns how many, or -1. */
ssize_t unseen_recover(struct set *set, struct fault *fault);
