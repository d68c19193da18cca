/* Whose a run is: the uid in its start record. */
#pragma once

#include "broker/query/reader.h"

/* Remembers what was looked up. Starts zeroed. */
struct owners {
    void *tree;
};

/* -1 if the run's start is not on record. */
int64_t owners_find(struct owners *owners, struct reader *reader, const char *run);
void owners_free(struct owners *owners);
#define AUTO_OWNERS __attribute__((cleanup(owners_free)))
