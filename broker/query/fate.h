/* What came of records: the answer, the result, the repeats and the causes that follow each up. A
 * record alone says "pending" for ever, so whatever shows one to a person asks here. */
#pragma once

#include "broker/query/reader.h"

struct fate {
    Record *record;
    Record *answer;  /* the last attempt that decided it again, or NULL */
    Record *result;  /* the one that tells of an error, else the last; or NULL */
    Record *cause;   /* the last follow-up with a trigger, or NULL */
    uint64_t times;  /* with its repeats */
    uint64_t edited; /* it or a follow-up that does not match its stored hash, or 0 */
};

struct fates {
    struct fate *items;
    size_t count;
};

void fates_add(struct fates *fates, const Record *record); /* copies it, unless it has that seq */
void fates_free(struct fates *fates);
#define AUTO_FATES __attribute__((cleanup(fates_free)))

/* Fills them in, with one search for each block that they lie in. It needs the store itself. */
int fates_find(struct fates *fates, struct reader *reader, struct fault *fault);

/* One object. Without a `reader` it has no trigger, and so nothing that the run read. */
void fate_json(struct buf *out, const char *name, const struct fate *fate, struct reader *reader);
