/* What `portero run --status-fd` writes: one JSON object a line. Each function returns false, once,
 * if a write has failed; `error` then says why. */
#pragma once

#include <stdbool.h>

#include "proto/launch.pb-c.h"

struct events {
    int fd;          /* -1 if nobody asked for them */
    const char *run; /* NULL until it has started */
    int error;       /* the errno of a write that failed */
    bool stalled;    /* the reader is behind, and was waited for in vain */
};

bool events_write(struct events *events, const char *json);
bool events_approval(struct events *events, const Portero__Question *question);
bool events_answer(struct events *events, const Portero__Answered *answered);
bool events_refusal(struct events *events, const Portero__Note *note);
bool events_exit(struct events *events, int status, const char *error, uint64_t refusals);
