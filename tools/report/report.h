/* Runs as one HTML page for a manager or an auditor. It needs no other file, and has no script. */
#pragma once

#include "broker/query/reader.h"

enum {
    REPORT_MAX_RUNS = 1000
};

/* Appends the page. Each record is first checked against the signed checkpoint, and the same
 * records always give the same page. It opens no file, and writes nothing else. */
int report_make(struct reader *reader, const struct list *runs, struct buf *out,
                struct fault *fault);
