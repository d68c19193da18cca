/* Searching, checking and erasing the index by target, content and user. A block that has no list
 * of keys is read, so a store that an earlier release wrote to answers in full. */
#include "broker/query/search.h"

static bool block_list(struct txn *txn, uint64_t block, MDB_val *list)
{
    return txn_get(txn, TABLE_NODES, BLOCK_KEYS(block), list);
}

/* Only of a group that is full by now: `verify` checks no others. */
static bool group_list(struct txn *txn, uint64_t block, MDB_val *list)
{
    return block / GROUP_SIZE < txn->size / BLOCK_SIZE / GROUP_SIZE &&
           txn_get(txn, TABLE_NODES, GROUP_KEYS(block), list);
}

/* How many keys of the list are smaller. Fingerprints are spread evenly, so a first guess is near,
 * and few pages are touched. */
static size_t rank(MDB_val list, uint64_t key)
{
    size_t count = list.mv_size / 4, low = (size_t)(key * count >> 32), high = low;

    for (size_t step = 16; low > 0 && key_at(list, low - 1) >= key; step *= 2)
        low -= step < low ? step : low;
    for (size_t step = 16; high < count && key_at(list, high) < key; step *= 2)
        high += step < count - high ? step : count - high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (key_at(list, middle) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The nearest place of a fingerprint from `place` on, in either direction; -1 if there is none. */
static int nearest(MDB_val list, uint32_t key, size_t place, bool backwards)
{
    key &= ~(uint32_t)KEY_PLACE;
    size_t at = rank(list, (uint64_t)key + place + backwards) - backwards;

    return at < list.mv_size / 4 && (key_at(list, at) ^ key) <= KEY_PLACE
               ? (int)(key_at(list, at) & KEY_PLACE)
               : -1;
}

static uint64_t skip_in_group(MDB_val list, const struct wanted_keys *wanted, size_t column,
                              bool backwards)
{
    uint64_t skip = backwards ? column + 1 : GROUP_SIZE - column;

    for (size_t i = 0; i < wanted->count; i++) {
        int found = nearest(list, wanted->items[i], column, backwards);
        if (found >= 0 && (uint64_t)abs(found - (int)column) < skip)
            skip = (uint64_t)abs(found - (int)column);
    }
    return skip;
}

uint64_t keys_skip(struct txn *txn, const struct wanted_keys *wanted, uint64_t block,
                   bool backwards, struct bits *candidates)
{
    struct bits found = {0};
    uint8_t any = 0;
    MDB_val list;
    uint64_t skip = group_list(txn, block, &list)
                        ? skip_in_group(list, wanted, block % GROUP_SIZE, backwards)
                        : 0;

    if (skip || !block_list(txn, block, &list))
        return skip;
    for (size_t i = 0; i < wanted->count; i++) {
        int first = nearest(list, wanted->items[i], 0, false);
        int last = first < 0 ? -1 : nearest(list, wanted->items[i], BLOCK_SIZE - 1, true);
        for (int place = first; place >= 0 && place <= last; place++)
            bit_set(found.bytes, (size_t)place);
    }
    for (size_t i = 0; i < sizeof(found); i++)
        any |= candidates->bytes[i] &= found.bytes[i];
    return !any;
}

static bool is_sorted(MDB_val list)
{
    for (size_t i = 1; i < list.mv_size / 4; i++)
        if (key_at(list, i - 1) > key_at(list, i))
            return false;
    return true;
}

bool keys_cover(struct txn *txn, uint64_t block, Record *const *records)
{
    MDB_val own, group;
    bool has_own = block_list(txn, block, &own), has_group = group_list(txn, block, &group);
    size_t column = block % GROUP_SIZE;

    if (!has_own && !has_group)
        return true;
    struct keys keys = keys_of_block(txn, records);
    bool covers =
        (!has_own || is_sorted(own)) && (!has_group || column < GROUP_SIZE - 1 || is_sorted(group));

    for (size_t i = 0; covers && i < keys.count; i++) {
        uint32_t key = keys.items[i];
        bool is_listed = !has_own || (i < own.mv_size / 4 && key_at(own, i) == key) ||
                         (nearest(own, key, key & KEY_PLACE, false) >= 0 &&
                          nearest(own, key, key & KEY_PLACE, true) >= 0);
        covers = is_listed && (!has_group || nearest(group, key, column, false) == (int)column);
    }
    free(keys.items);
    return covers;
}

void keys_erase(struct txn *txn, uint64_t block)
{
    if (block_list(txn, block, &(MDB_val){0}))
        txn_delete_here(txn, TABLE_NODES);
    if ((block + 1) % GROUP_SIZE == 0 && group_list(txn, block, &(MDB_val){0}))
        txn_delete_here(txn, TABLE_NODES);
}
