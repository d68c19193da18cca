/* Apply, undo and discard, on a set that is open and settled. Each says what it did, and returns
 * the exit status. */
#pragma once

#include "tools/changes/set.h"

int action_apply(struct set *set, const struct list *paths);
int action_undo(struct set *set, const struct list *paths, uint64_t since);
int action_discard(struct set *set); /* this one needs no settled set */
