/* Prometheus metrics in the text format, for `portero metrics` and the console's /metrics. */
#pragma once

#include "broker/query/reader.h"

struct metrics_source {
    struct reader *reader;
    const char *state_path; /* NULL for a copy, which has no live runs */
    int state;              /* the open state folder, or -1 for no spending */
};

int metrics_write(struct buf *out, const struct metrics_source *source, struct fault *fault);

/* Whether the system broker greets a caller, within two seconds. */
bool metrics_daemon_answers(void);
void metrics_write_daemon(struct buf *out, bool is_up);
