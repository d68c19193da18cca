/* How many attempts the store holds, by tool and outcome, at little cost however large it is. */
#pragma once

#include "broker/query/reader.h"

enum {
    OUTCOME_COUNT = OUTCOME_INVALID + 1
};

/* Adds to counts[T][outcome] for tools[T], and to counts[tool_count] for every other tool. Repeats
 * are added in, and an answer counts under its own outcome. For a local store only. */
int reader_tally(struct reader *reader, const char *const *tools, size_t tool_count,
                 uint64_t (*counts)[OUTCOME_COUNT], struct fault *fault);
