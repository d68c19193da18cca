/* portero log --count-by */
#pragma once

#include "tools/record/common.h"

void count_check_field(const struct arguments *arguments, const char *field); /* or exits */

/* Prints the largest groups first, up to the query's limit. Returns how many there were, or -1. */
ssize_t count_by(struct reader *reader, struct query query, const char *field, enum format format,
                 struct fault *fault);
