/* The filters of `portero log`, from what a person typed. */
#pragma once

#include "broker/query/reader.h"

/* `name` is a flag without its dashes, such as "since"; "refused" takes no value. The query borrows
 * `value`. A run is taken as it is: see runs_resolve(). */
int query_set(struct query *query, const char *name, const char *value, struct fault *fault);

/* RFC 3339, a local date with or without a time, an age such as "2h", "@SECONDS", "now", "today"
 * or "yesterday". Yields its start; only the filter "until" takes its end. */
int time_parse(const char *text, int64_t *nanoseconds, struct fault *fault);
