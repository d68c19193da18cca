/* Alerts for the refusals that match a filter, in the order of the store. */
#pragma once

#include "tools/alerts/lane.h"

enum {
    REFUSALS_QUEUE = 1000,
    REFUSALS_OF_A_RUN = 50, /* so that one run's flood does not crowd out the others */
};

/* Starts zeroed, but for the first four. */
struct refusals {
    struct lane lane;
    struct query filter;
    bool only_injections, detail;

    uint64_t seen; /* records up to this one were looked at */
    struct queued_refusal {
        uint64_t seq;
        char *run;
    } queue[REFUSALS_QUEUE];
    size_t count;
    struct missed missed;
    int64_t report_ms; /* when `missed` no longer waits for the queue to empty */

    /* What is being tried: `reported` if that has a count, or else the first of the queue. */
    struct alert alert;
    struct missed reported;
};

/* Takes note of a try that has ended. */
void refusals_settle(struct refusals *refusals);

/* Reads on in the store, whose size is `size`, and begins a try if one is due. */
int refusals_step(struct refusals *refusals, struct reader *reader, uint64_t size,
                  struct fault *fault);

/* Each refusal up to this seq was delivered, or was counted in an alert that was. */
uint64_t refusals_done(const struct refusals *refusals);

void refusals_clear(struct refusals *refusals);
