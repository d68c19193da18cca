/* One run's part of a report. */
#pragma once

#include "tools/report/acts.h"

void add_run(struct buf *out, const struct facts *facts, size_t number);

struct totals {
    uint64_t read, changed, sent, refused, unexamined;
};

struct totals totals_of(const struct facts *facts);
