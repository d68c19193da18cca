/* Queries as people mean them: an attempt matches a source or a hash that only a later record of it
 * carries. */
#pragma once

#include "broker/query/reader.h"

/* The records that one look at a growing store is about: seen < seq <= size. */
struct news {
    uint64_t seen, size;
};

#define ALL_NEWS ((struct news){0, INT64_MAX})

/* As reader_query(). In place of a CAUSE that matches a source or a hash it shows the attempt,
 * with that CAUSE's fields; before such a RESULT, the attempt too. */
int reader_find(struct reader *reader, const struct query *query, struct news news,
                record_visitor *visit, void *context, struct fault *fault);

/* The attempt that a record follows up, or NULL. Free it with AUTO_MESSAGE. */
Record *attempt_of(struct reader *reader, const Record *follow_up);
/* Everything but `uid`, which all of a run's records share. */
bool query_admits(const struct query *query, const Record *record);
