/* A change set's signed records: in the caller's store or, for a run under --system, in the system
 * broker's. */
#pragma once

#include "broker/query/reader.h"
#include "tools/changes/set.h"

/* The store that has the run. Close it before anything is appended. */
struct reader *journal_reader(bool system, struct fault *fault);

/* Records a list of paths, in as many records as it takes. Returns the first one's seq, or 0. */
uint64_t journal_list(const struct set *set, Portero__Record__Kind kind, Change *const *changes,
                      size_t count, uint64_t since, struct fault *fault);

/* For what has happened already: leaves a record in the set's folder for journal_flush(). With
 * CHANGES it stands for the whole set. Returns 0, or -1 with errno set. */
int journal_owe(const struct set *set, Portero__Record__Kind kind, uint64_t ref, uint64_t count,
                const char *error);
int journal_flush(const struct set *set, struct fault *fault);

/* When the run ended or, if it was killed, about when it last did anything. 0 if unknown. */
int64_t journal_end_time(const struct set *set);

/* The time of one of the run's records, or -1. */
int64_t journal_time_of(const struct set *set, uint64_t seq, struct fault *fault);
