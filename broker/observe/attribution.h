/* The broker's side of the content worker: starts it for the first question, feeds it each snapshot
 * once, replaces it when it fails, and checks what it answers. */
#pragma once

#include "broker/core/core.h"
#include "broker/observe/spool.h"
#include "proto/worker_content.pb-c.h"

/* Each finding lies within a snapshot that is still kept. Valid during the call alone. */
typedef void attribution_done(void *context, Portero__ContentAnswer__Finding *const *findings,
                              size_t count);

void attribution_start(const struct run *run); /* and the spool */

/* spool_read(), masked: nothing leaves the spool with a stored secret's value in it. */
bool attribution_read(const struct snapshot *snapshot, struct buf *out);

/* About what is in the spool now. Calls `done` once, from the loop, in the order asked. */
void attribution_ask(const struct request *request, attribution_done *done, void *context);
bool attribution_is_busy(void);
