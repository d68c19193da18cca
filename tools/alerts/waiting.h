/* Alerts for the requests that wait for a person. */
#pragma once

#include "tools/alerts/lane.h"

/* Starts zeroed, but for the first three. */
struct waiting {
    struct lane lane;
    struct operator_client client;
    bool detail;

    struct request_alert **known; /* by id; a broker holds at most 256 */
    size_t count;
    uint64_t seen; /* the store's size at the last step */
    int64_t next_list_ms, pause_ms;
};

/* Begins the tries that are due. `size` is the store's. */
int waiting_step(struct waiting *waiting, struct reader *reader, uint64_t size,
                 struct fault *fault);
void waiting_free(struct waiting *waiting);
