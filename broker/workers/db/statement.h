/* Running one statement from an agent. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"
#include "proto/worker_db.pb-c.h"

struct statement {
    const char *path;
    bool writable;
    const Portero__DbStatement *asked;
    int broker; /* it is interrupted if this socket is closed; may be -1 */

    struct buf rows; /* JSON Lines; the caller frees them */
    uint64_t row_count, changes;
};

/* On a connection of its own, and all or nothing: after a fault there are no rows and no changes.
 * The fault's code is always set. */
int statement_run(struct statement *statement, struct fault *fault);
