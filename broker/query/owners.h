/* Whose a run is, and under which profile: what its start record says. */
#pragma once

#include "broker/query/reader.h"

struct owner {
    int64_t uid;                /* -1 if the run's start is not on record */
    const char *name, *profile; /* either may be empty */
};

/* Remembers what was looked up. Starts zeroed. */
struct owners {
    void *tree;
};

struct owner owners_find(struct owners *owners, struct reader *reader, const char *run);

/* The same for a record. One of no run says itself whose it is, and then lends its texts. */
struct owner owners_of(struct owners *owners, struct reader *reader, const Record *record);

void owners_free(struct owners *owners);
#define AUTO_OWNERS __attribute__((cleanup(owners_free)))
