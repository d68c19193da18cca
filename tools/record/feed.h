/* `portero export --format ocsf|otlp`: the store as a stream of events for a log platform. */
#pragma once

#include "tools/record/event.h"

/* Takes the reader. `run` is NULL for every run. */
int feed_export(const struct arguments *arguments, const struct event_format *format,
                struct reader *reader, const char *run, struct fault *fault);
