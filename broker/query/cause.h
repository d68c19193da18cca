/* An attempt with what was worked out about it later, which stands in CAUSE records. */
#pragma once

#include "broker/query/reader.h"

/* Puts a CAUSE's fields in `view`, a shallow copy of its attempt, which then borrows them. Give it
 * the records in order; any that is not a CAUSE of this attempt and run is passed over. */
void record_add_cause(Record *view, const Record *cause);

/* reader_get(), with every CAUSE of that record added. */
Record *reader_get_explained(struct reader *reader, uint64_t seq, struct fault *fault);
