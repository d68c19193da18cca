/* portero-query answers one client's questions about the system's store and live runs. It runs as
 * the service account. Who the client is comes from the daemon, and no request names a path. */
#pragma once

#include "broker/query/owners.h"
#include "broker/query/remote.h"

enum {
    CLIENT_FD = 3
};

struct server {
    const Portero__Terms *terms;
    struct reader *reader;
    struct owners owners;
    void *blobs; /* a search tree of the hashes in the records that were shown */
};

/* Sends a reply and returns 0, or fails without one. */
typedef int query_handler(struct server *server, const Portero__QueryRequest *request,
                          struct fault *fault);

query_handler serve_status, serve_query, serve_leaf, serve_blob, serve_bundle, serve_verify;
query_handler serve_append, serve_has_tree, serve_live_runs, serve_questions, serve_order;

/* Within the client's share of the store. */
int server_append(struct server *server, Record *record, struct fault *fault);

/* OUT_OF_SCOPE stands for an attempt to widen the profile. A failure goes to the daemon's log. */
void refused_record(struct server *server, Outcome outcome, const char *profile, const char *target,
                    const char *why);
Outcome refused_outcome(const char *why); /* of a launch */

int server_reply_with(const Portero__QueryReply *reply, int fd); /* -1 for none */
int server_reply(const Portero__QueryReply *reply); /* 0; the process ends if the client has left */

/* Whether the client may read a run's records: an auditor any, and others those they started. */
bool server_shows_run(struct server *server, const char *run);
