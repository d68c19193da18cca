/* The index by target, content and user: a sorted list of keys for each block, and one for each
 * group. Most of these keys are unique, so as terms each would cost its commit a page. */
#include "broker/record/index.h"

/* A run's first record says whose it is, unless that was pruned. -1 if unknown. */
static int64_t owner_of(struct txn *txn, const char *run, struct arena *arena)
{
    struct terms terms;
    const uint8_t *hash;

    record_terms(&(Record){.run = (char *)run}, &terms);
    MDB_val key = TERM_KEY(terms.count ? terms.items[0] : 0, 0), bits, bytes;
    for (MDB_cursor_op to = MDB_SET_RANGE;
         terms.count && txn_seek(txn, TABLE_TERMS, to, &key, &bits) && key.mv_size == 16 &&
         number_at(key.mv_data) == terms.items[0] && bits.mv_size == sizeof(struct bits);
         to = MDB_NEXT)
        for (size_t i = 0; i < BLOCK_SIZE; i++) {
            uint64_t seq = number_at((uint8_t *)key.mv_data + 8) * BLOCK_SIZE + i + 1;
            const Record *first;
            if (bit_is_set(bits.mv_data, i) && txn_leaf(txn, seq, &hash, &bytes) &&
                (first = arena_unpack(arena, bytes.mv_data, bytes.mv_size)) &&
                equal(first->run, run))
                return first->start ? (int64_t)first->start->uid : -1;
        }
    return -1;
}

struct keys keys_of_block(struct txn *txn, Record *const *records)
{
    AUTO_ARENA struct arena arena = {0};
    struct keys keys = {0};
    int64_t owners[BLOCK_SIZE];

    for (size_t i = 0, same; i < BLOCK_SIZE; i++) {
        if (!records[i])
            continue;
        for (same = i;
             same && !(records[same - 1] && equal(records[same - 1]->run, records[i]->run));)
            same--;
        owners[i] = same ? owners[same - 1] : owner_of(txn, records[i]->run, &arena);
        if (owners[i] >= 0)
            keys_add(&keys, key_of_uid((uint32_t)owners[i]), i);
        keys_add_record(&keys, records[i], i);
    }
    keys_sort(&keys);
    keys_thin(&keys);
    return keys;
}

static void keys_put(struct txn *txn, MDB_val name, struct keys keys)
{
    for (size_t i = 0; i < keys.count; i++)
        keys.items[i] = htobe32(keys.items[i]);
    txn_put(txn, TABLE_NODES, name, VALUE(keys.count ? (void *)keys.items : "", keys.count * 4), 0);
    free(keys.items);
}

/* A group gets no list if one of its blocks has none: an earlier release filled that. */
void keys_seal(struct txn *txn, uint64_t block, Record *const *records)
{
    struct keys all = {0};
    size_t column = 0;
    MDB_val list;

    keys_put(txn, BLOCK_KEYS(block), keys_of_block(txn, records));
    for (; (block + 1) % GROUP_SIZE == 0 && column < GROUP_SIZE &&
           txn_get(txn, TABLE_NODES, BLOCK_KEYS(block + 1 - GROUP_SIZE + column), &list);
         column++)
        for (size_t i = 0; i < list.mv_size / 4; i++)
            keys_add(&all, key_at(list, i), column);
    if (column == GROUP_SIZE) {
        keys_sort(&all);
        keys_put(txn, GROUP_KEYS(block), all);
    } else {
        free(all.items);
    }
}
