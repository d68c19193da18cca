/* The flags that choose records, which `log` takes, and by which `export` and `report` choose runs.
 */
#pragma once

#include "broker/query/filter.h"
#include "tools/record/common.h"

#define FILTER_FLAGS                                                                          \
    "run= agent= uid= tool= via= kind= outcome= refused target= sha256= source= arg= since= " \
    "until= after= ref="

#define RUN_FILTER_HELP                                                                       \
    "  FILTER              any of `portero log`, such as --agent, --uid, --since, --until,\n" \
    "                      --target, --sha256, --source or --refused: each run with a match\n"

/* Exits after a mistake. Returns whether there was any filter but --run, which is not resolved. */
bool filters_parse(const struct arguments *arguments, struct query *query);

/* The runs that are named, by default the last, or all of a bundle; with a filter, those of them,
 * or of all, that have a matching record. Oldest first, unless they were named. */
int filters_choose_runs(const struct arguments *arguments, struct reader *reader, size_t most,
                        struct list *runs, struct fault *fault);
