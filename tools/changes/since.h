/* Where `undo --since` starts: at a record, or at the first attempt that a document led to. */
#pragma once

#include "tools/changes/set.h"

/* `text` is a seq, a source's name, or the start of its hash. Says which attempt a document led to.
 * Returns the seq, or 0 with the fault set, whose code is EINVAL if `text` is to blame. */
uint64_t since_find(const struct set *set, const char *text, struct fault *fault);
