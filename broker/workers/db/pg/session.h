/* One connection to the server, with a deadline for all that happens on it. */
#pragma once

#include <libpq-fe.h>

#include "proto/fault.h"
#include "proto/worker_db.pb-c.h"

struct session {
    const Portero__DbStatement *asked;
    struct fault *fault; /* for every function here */
    int64_t deadline_ms;
    PGconn *connection;
    bool lost; /* no answer came to what was last sent */
};

void result_free(PGresult **result);
#define AUTO_RESULT __attribute__((cleanup(result_free)))

int session_open(struct session *session);
int session_fail(struct session *session, int code, const char *format, ...) PRINTF(3, 4);

/* Waits for the next result of what was sent. Returns 1 with it, 0 after the last, or -1. */
int session_next(struct session *session, PGresult **result);

/* Waits for them all, and keeps the last one that has columns, if `kept` is not NULL. `sent` is
 * what libpq's function for sending returned. */
int session_finish(struct session *session, int sent, PGresult **kept);

/* Portero's own SQL. */
int session_run(struct session *session, const char *sql, PGresult **kept);
