/* The change set's log: what each path was before its first change, and before later ones as far as
 * they were seen in time. Whatever cannot be written to it ends the worker. */
#pragma once

#include "broker/policy/grant.h"

/* A path that is in the log. */
struct logged {
    char *path;
    bool was_absent;   /* at the start */
    int64_t missed_ns; /* its latest change that has no entry yet, or 0 */
    /* See writers.h. */
    uint64_t expected, seen;
};

void log_open(int set_folder, const struct grant *grant, uint64_t most_bytes);
struct logged *log_find(const char *path);

/* Each notes that a path changes at this time. The first looks at it, and returns NULL for a path
 * that no capsule can change, such as a mask. The others are for a call that has gone on. */
struct logged *log_keep(const char *path, int64_t time_ns);
struct logged *log_absent(const char *path, int64_t time_ns);
struct logged *log_missed(const char *path, int64_t time_ns);

void log_gap(const char *format, ...) PRINTF(1, 2);
void log_flush(void);
void log_complete(void);
