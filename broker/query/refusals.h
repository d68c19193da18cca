/* How many records were refused in each of a row of equal spans of time. */
#pragma once

#include "broker/query/reader.h"

struct refusals {
    int64_t since_ns, step_ns; /* both positive, and the last span must end before INT64_MAX */
    size_t steps;
    uint64_t *counts; /* one for each step, zeroed by the caller */
};

/* Each count is that of the records which `log --refused` finds in its span. */
int refusals_count(struct reader *reader, struct refusals *refusals, struct fault *fault);
