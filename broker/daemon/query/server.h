/* The desk answers one visitor's questions about the system's store and live runs. It runs as the
 * service account. Who the visitor is comes from the daemon, and no request names a path. */
#pragma once

#include "broker/query/remote.h"

enum {
    VISITOR_FD = 3
};

struct desk {
    const Portero__Terms *terms;
    struct reader *reader;
    void *runs;  /* a search tree of the runs whose owner was looked up */
    void *blobs; /* one of the hashes in the records that were shown */
};

/* Sends a reply and returns 0, or fails without one. */
typedef int desk_handler(struct desk *desk, const Portero__DeskRequest *request,
                         struct fault *fault);

desk_handler serve_status, serve_query, serve_leaf, serve_blob, serve_bundle, serve_verify;
desk_handler serve_has_tree, serve_live_runs, serve_questions, serve_order;

int desk_reply(const Portero__DeskReply *reply); /* 0; the process ends if the visitor has left */

/* Whether the visitor may read a run's records: an auditor any, and others those they started. */
bool desk_shows_run(struct desk *desk, const char *run);
