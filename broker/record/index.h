/* The indexes. Records are indexed a block at a time, by the commit that fills the block; the last,
 * open block is simply read. So a commit of one record touches no index, and none ever lags.
 * An index only narrows a search: every candidate is then matched against the query itself. */
#pragma once

#include "broker/record/db.h"
#include "broker/record/tree.h"

enum {
    BLOCK_HEIGHT = 8,
    BLOCK_SIZE = 1 << BLOCK_HEIGHT, /* block B holds seq B * BLOCK_SIZE + 1 and on */
};

/* Memory for unpacked records, all freed at once. Starts zeroed. */
struct arena {
    struct arena_page *pages;
};

Record *arena_unpack(struct arena *arena, MDB_val bytes); /* NULL if malformed */
void arena_clear(struct arena *arena);
void arena_free(struct arena *arena);
#define AUTO_ARENA __attribute__((cleanup(arena_free)))

struct bits {
    uint8_t bytes[BLOCK_SIZE / 8];
};

static inline bool bit_is_set(const uint8_t *bytes, size_t bit)
{
    return bytes[bit / 8] >> bit % 8 & 1;
}

static inline void bit_set(uint8_t *bytes, size_t bit)
{
    bytes[bit / 8] |= (uint8_t)(1 << bit % 8);
}

/* A full subtree of a block or more. Its span of time makes the tree the index by time too. */
struct node {
    struct hash hash;
    int64_t earliest, latest;
};

bool node_get(struct txn *txn, unsigned height, uint64_t index, struct node *node);

/* The root of the leaves in `span`, which must be a subtree of some tree. */
int span_root(struct txn *txn, struct span span, struct hash *root, struct fault *fault);

/* Indexes a block that has just filled. `root` is its hash. */
void index_seal(struct txn *txn, uint64_t block, struct hash root);

/* Whether a query would find all of a block's records, of which erased ones are NULL. Also checks
 * the nodes above that the block completes. */
bool index_covers(struct txn *txn, uint64_t block, struct hash root, Record *const *records);

/* Moves *block on, in the query's direction and not beyond `last`, to the next block that may hold
 * a match, and says which of its records may. False if there is none. */
bool index_next(struct txn *txn, const struct query *query, uint64_t *block, uint64_t last,
                struct bits *candidates);

bool query_matches(const struct query *query, const Record *record);
