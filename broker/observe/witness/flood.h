/* A flood of reads, as from a search. Those that follow one another and are decided alike share one
 * attempt, and go to the journal as a series. Each still gets a record of its own. */
#pragma once

#include "broker/observe/witness/tracer.h"

/* Takes an attempt that was allowed, in place of attempt_submit(). End it before the next one. */
void flood_begin(struct attempt *allowed, uint32_t watch);
bool flood_add(const WatchedCall *read, const struct file_version *version); /* if it is alike */
void flood_end(void); /* also where none has begun */
