/* Counting identical attempts instead of recording each, in bounded memory and space. */
#pragma once

#include "broker/core/core.h"

/* Sets *key. Returns true if the attempt was counted, and so needs no record; *seq is then that of
 * the record that it repeats, or 0 while that is on its way. `is_like_last`: it differs from
 * the one before in nothing but its argument and target, so only those are hashed. */
bool repeats_count(const Portero__Record *attempt, bool is_like_last, struct repeat_key *key,
                   uint64_t *seq);

/* One that was not counted has its record; or, with `seq` 0, could not get one. */
void repeats_recorded(const struct repeat_key *key, uint64_t seq);
