/* The broker's side of the content worker: starts it for the first question, feeds it each snapshot
 * once, replaces it when it fails, and checks what it answers. */
#pragma once

#include "broker/core/run.h"
#include "broker/observe/spool.h"
#include "proto/worker_content.pb-c.h"

/* Each finding lies within a snapshot that is still kept. Valid during the call alone. */
typedef void analyst_done(void *context, Portero__ContentAnswer__Finding *const *findings,
                          size_t count);

struct analyst;

/* `read` appends a snapshot's name and bytes. */
struct analyst *analyst_new(struct run *run, struct spool *spool,
                            bool (*read)(struct run *run, const struct snapshot *snapshot,
                                         struct buf *out)) NEVER_NULL;

/* About what is in the spool now. Calls `done` once, from the loop, in the order asked. */
void analyst_ask(struct analyst *analyst, const struct request *request, analyst_done *done,
                 void *context);

void analyst_forget(struct analyst *analyst, uint64_t id);
bool analyst_is_busy(const struct analyst *analyst);
