/* The broker's side of the content worker: starts it for the first question, feeds it each snapshot
 * once, replaces it when it fails, and checks what it answers. */
#pragma once

#include "broker/core/core.h"
#include "broker/observe/spool.h"
#include "proto/worker_content.pb-c.h"

/* Each finding lies within a snapshot that is still kept. Valid during the call alone. */
typedef void attribution_done(void *context, Portero__ContentAnswer__Finding *const *findings,
                              size_t count);

/* `read` appends a snapshot's name and bytes. */
void attribution_start(const struct run *run, struct spool *spool,
                       bool (*read)(const struct snapshot *snapshot, struct buf *out));

/* About what is in the spool now. Calls `done` once, from the loop, in the order asked. */
void attribution_ask(const struct request *request, attribution_done *done, void *context);

void attribution_forget(void *owner, uint64_t id); /* a snapshot leaves the spool */
bool attribution_is_busy(void);
