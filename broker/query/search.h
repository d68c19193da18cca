/* Reading the indexes that broker/record writes. They only narrow a search, and are not trusted to
 * match: `verify` checks that they hide nothing. */
#pragma once

#include "broker/query/proof.h"
#include "broker/query/snapshot.h"
#include "broker/record/index.h"

/* The root of the leaves in `span`, which must be a subtree of some tree. */
int span_root(struct txn *txn, struct span span, struct hash *root, struct fault *fault);

/* Whether a query would find all of a block's records, of which erased ones are NULL. Also checks
 * the nodes above that the block completes. */
bool index_covers(struct txn *txn, uint64_t block, struct hash root, Record *const *records);

/* Moves *block on, in the query's direction and not beyond `last`, to the next block that may hold
 * a match, and says which of its records may. False if there is none. */
bool index_next(struct txn *txn, const struct query *query, uint64_t *block, uint64_t last,
                struct bits *candidates);

/* All but the bounds, the limit and `uid`. */
bool query_matches(const struct query *query, const Record *record);

/* search_keys.c */

/* A record must have one of them. */
struct wanted_keys {
    uint32_t items[MAX_TARGETS];
    size_t count;
};

/* How many blocks, from this one on, are sure to have none. If 0, it narrows the candidates. */
uint64_t keys_skip(struct txn *txn, const struct wanted_keys *wanted, uint64_t block,
                   bool backwards, struct bits *candidates);
bool keys_cover(struct txn *txn, uint64_t block, Record *const *records);
void keys_erase(struct txn *txn, uint64_t block); /* blocks go in order */

/* search_grams.c */

void grams_erase(struct txn *txn, uint64_t block); /* blocks go in order */

/* Whether what is stored has all of `grams`. */
bool grams_cover(struct txn *txn, uint64_t block, const struct grams *grams);

/* How many blocks, from this one on, are sure not to hold `text`. */
uint64_t grams_skip(struct txn *txn, const char *text, uint64_t block, bool backwards);
