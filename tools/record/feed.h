/* `portero export --format ocsf`: the store as a stream of events for a log platform. */
#pragma once

#include "tools/record/common.h"

/* Takes the reader. `run` is NULL for every run. */
int feed_export(const struct arguments *arguments, struct reader *reader, const char *run,
                struct fault *fault);
