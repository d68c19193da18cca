/* How many records were refused in each of a row of equal spans of time. */
#pragma once

#include "broker/query/reader.h"

enum {
    MEMO_ENTRIES = 4096
};

/* The counts of full subtrees, by their hashes and the spans, so none goes stale. An entry is one
 * word, so processes may share this without a lock. It starts zeroed. */
struct refusals_memo {
    _Atomic uint64_t entries[MEMO_ENTRIES];
};

struct refusals {
    int64_t since_ns, step_ns; /* both positive, and the last span must end before INT64_MAX */
    size_t steps;
    uint64_t *counts; /* one for each step, zeroed by the caller */
    struct refusals_memo *memo;
};

/* Each count is that of the records which `log --refused` finds in its span. */
int refusals_count(struct reader *reader, struct refusals *refusals, struct fault *fault);
