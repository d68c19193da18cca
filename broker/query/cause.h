/* An attempt with what was worked out about it later, which stands in CAUSE records. */
#pragma once

#include "broker/query/reader.h"
#include "broker/record/tree.h"

/* Puts a CAUSE's fields in `view`, a shallow copy of its attempt, which then borrows them. Give it
 * the records in order; any that is not a CAUSE of this attempt and run is passed over. */
void record_add_cause(Record *view, const Record *cause);

/* reader_get(), with every CAUSE of that record added. */
Record *reader_get_explained(struct reader *reader, uint64_t seq, struct fault *fault);

/* The hash by which other reads of the source of an attempt's trigger are found. The trigger's own,
 * which it must have, is another if its snapshot is a part or had a key masked. */
struct hash trigger_whole_hash(struct reader *reader, const Record *attempt);
