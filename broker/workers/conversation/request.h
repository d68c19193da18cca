/* Reads a request to a model. Each repeats the whole history, so a message whose very bytes were
 * met before is not parsed again. Trusts nothing in the body. */
#pragma once

#include "broker/workers/conversation/parts.h"
#include "broker/workers/conversation/seen.h"

struct request {
    struct part_sink sink; /* set by the caller */
    bool is_full;          /* the sink may set it: it has left something out, and takes no more */

    char *model; /* or NULL; the caller frees it */
    /* While the sink gets the history's last message: where in which conversation that stands. */
    bool at_last;
    struct seen_key position;
};

/* False if the body is no JSON object. */
bool request_read(struct request *request, struct span body);
