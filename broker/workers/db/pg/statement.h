/* Running one statement from an agent on a PostgreSQL server. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"
#include "proto/worker_db.pb-c.h"

struct answer {
    struct buf rows; /* JSON Lines */
    uint64_t row_count, changes;
    char *advice; /* with a refusal; may be NULL */
};

/* On a connection and in a transaction of its own, and never a second time. The fault's code is
 * always set: EROFS or EPERM for a refusal, and EINVAL for the server's words about the SQL. */
int pg_run(const Portero__DbStatement *asked, struct answer *answer, struct fault *fault);
