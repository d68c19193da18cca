/* The indexes. Records are indexed a block at a time, by the commit that fills the block; the last,
 * open block is simply read. So a commit of one record touches no index, and none ever lags.
 * An index only narrows a search: every candidate is then matched against the query itself. */
#pragma once

#include "broker/record/grams.h"
#include "broker/record/tree.h"
#include "proto/arena.h"
#include "proto/subjects.h"

enum {
    MAX_TERMS = 10, /* of one record, or one query */
    SLOT_BITS = 12,
};

struct bits {
    uint8_t bytes[BLOCK_SIZE / 8];
};

/* A full subtree of a block or more. Its span of time makes the tree the index by time too. */
struct node {
    struct hash hash;
    int64_t earliest, latest;
};

struct terms {
    uint64_t items[MAX_TERMS];
    size_t count;
};

struct posting {
    uint64_t term;
    struct bits bits;
};

/* All that the indexes hold about a block. */
struct digest {
    struct node node;
    struct grams grams;
    uint16_t slots[1 << SLOT_BITS]; /* a hash table of places in `postings`, from 1 */
    size_t count;
    struct posting postings[BLOCK_SIZE * MAX_TERMS];
};

#define TERM_KEY(term, block) VALUE(((uint64_t[]){htobe64(term), htobe64(block)}), 16)

void record_terms(const Record *record, struct terms *terms);
void add_number_term(struct terms *terms, uint8_t field, uint64_t number); /* none for 0 */

/* Of a block whose hash is `root` and whose erased records are NULL. The caller frees it. */
struct digest *digest_of(struct hash root, Record *const *records);

bool node_get(struct txn *txn, unsigned height, uint64_t index, struct node *node);
/* Turns a right child into its parent. False for a left child. */
bool node_climb(struct txn *txn, unsigned *height, uint64_t *index, struct node *node);

#define BLOCK_KEYS(block) NUMBER_KEY((uint64_t)0xfd << 56 | (block))
#define GROUP_KEYS(block) NUMBER_KEY((uint64_t)0xfe << 56 | (block) / GROUP_SIZE)

static inline uint32_t key_at(MDB_val list, size_t index)
{
    uint32_t key;
    memcpy(&key, (const uint8_t *)list.mv_data + index * sizeof(key), sizeof(key));
    return be32toh(key);
}

/* Both need the block's terms to be stored. */
struct keys keys_of_block(struct txn *txn, Record *const *records);
void keys_seal(struct txn *txn, uint64_t block, Record *const *records);

/* Indexes a block that has just filled. `root` is its hash, and `last` ends as it does. */
void index_seal(struct txn *txn, uint64_t block, struct hash root, Record *const *last,
                size_t count);
