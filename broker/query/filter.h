/* The filters of `portero log`, from what a person typed. */
#pragma once

#include "broker/query/reader.h"

/* `name` is a flag without its dashes, such as "since"; "refused" takes no value. The query borrows
 * `value`. A run is taken as it is: see runs_resolve(). */
int query_set(struct query *query, const char *name, const char *value, struct fault *fault);

/* `cwd` is the working directory of a person on this host, whose links are then followed. With
 * NULL, as in query_set(), no file is looked at. */
int query_set_target(struct query *query, const char *text, const char *cwd, struct fault *fault);

void query_free(struct query *query); /* of one that those two filled in */
#define AUTO_QUERY __attribute__((cleanup(query_free)))

/* A SHA-256 in hexadecimal, or its start, also as sha256sum prints it or after "sha256:". */
bool hash_start_parse(struct hash_start *start, const char *text);

/* RFC 3339, a local date with or without a time, an age such as "2h", "@SECONDS", "now", "today"
 * or "yesterday". Yields its start; only the filter "until" takes its end. */
int time_parse(const char *text, int64_t *nanoseconds, struct fault *fault);
