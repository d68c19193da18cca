/* Counting identical attempts instead of recording each, in bounded memory and space. */
#pragma once

#include "broker/core/journal.h"

struct repeat_key {
    uint8_t bytes[16];
};

/* Sets *key. Returns true if the attempt was counted, and so needs no record; *seq is then that of
 * the record that it repeats, or 0 while that is on its way. */
bool repeats_count(struct run *run, const Portero__Record *attempt, struct repeat_key *key,
                   uint64_t *seq);

/* One that was not counted has its record; or, with `seq` 0, could not get one. */
void repeats_recorded(struct run *run, const struct repeat_key *key, uint64_t seq);

/* Notes a `repeat` record for every count that has none yet. */
void repeats_flush(struct run *run);
