/* Reading a store as it grows, and noticing when it was restored or replaced. */
#pragma once

#include "broker/query/history.h"
#include "tools/record/common.h"

/* Starts zeroed, but for `arguments` and `reader`. */
struct follower {
    const struct arguments *arguments;
    struct reader *reader; /* its own; opened anew for each look */
    struct store_status status;
    /* What the store held at the last look, or at the time that a cursor was saved. */
    char origin[sizeof(((struct verifier *)0)->name)];
    struct checkpoint tree;
};

enum {
    FOLLOW_UNFINISHED = 2 /* asks for another step, even without --follow */
};

/* Does something with the records up to follower->status.size, which is 0 while there is no store
 * or no daemon to ask. Returns 1 to go on, FOLLOW_UNFINISHED, 0 to end, or -1 with the fault set.
 */
typedef int follow_step(struct follower *follower, void *context, struct fault *fault);

/* Takes one step, or with --follow one every 100 ms. Returns 0 at the end and 1 once nobody reads
 * `output`. Fails with the code ESTALE if the store no longer holds what it held. */
int follow(struct follower *follower, int output, follow_step *step, void *context,
           struct fault *fault);
