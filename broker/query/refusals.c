/* Counts from the indexes, which `verify` checks. A subtree whose times all fall in one span is
 * counted by its postings; only a block that lies across two spans has its refusals read. */
#include "broker/query/refusals.h"

#include "broker/query/search.h"

#define COUNT_BITS ((UINT64_C(1) << 20) - 1) /* of an entry; the others are its key's */

struct count {
    struct txn *txn;
    struct refusals *refusals;
    uint64_t term;
    struct arena arena;
};

/* -1 before the first span, and `steps` after the last. */
static int64_t step_of(const struct refusals *refusals, int64_t time_ns)
{
    if (time_ns < refusals->since_ns)
        return -1;
    int64_t step = (time_ns - refusals->since_ns) / refusals->step_ns;
    return step < (int64_t)refusals->steps ? step : (int64_t)refusals->steps;
}

static bool is_counted(const struct refusals *refusals, int64_t step)
{
    return step >= 0 && step < (int64_t)refusals->steps;
}

static uint64_t count_postings(struct count *count, uint64_t block, uint64_t end)
{
    MDB_val key = TERM_KEY(count->term, block), value;
    uint64_t total = 0, words[BLOCK_SIZE / 64];

    for (MDB_cursor_op to = MDB_SET_RANGE; txn_seek(count->txn, TABLE_TERMS, to, &key, &value);
         to = MDB_NEXT) {
        if (key.mv_size != 16 || value.mv_size != sizeof(words) ||
            number_at(key.mv_data) != count->term ||
            number_at((const uint8_t *)key.mv_data + 8) >= end)
            break;
        memcpy(words, value.mv_data, sizeof(words));
        for (size_t i = 0; i < COUNT(words); i++)
            total += (uint64_t)__builtin_popcountll(words[i]);
    }
    return total;
}

static void count_records(struct count *count, uint64_t block)
{
    struct txn *txn = count->txn;
    bool is_open = block == txn->size / BLOCK_SIZE;
    MDB_val bits = {0}, bytes;
    const uint8_t *hash;

    if (!is_open && (!txn_get(txn, TABLE_TERMS, TERM_KEY(count->term, block), &bits) ||
                     bits.mv_size != sizeof(struct bits)))
        return;
    arena_clear(&count->arena);
    for (uint64_t place = 0, seq = block * BLOCK_SIZE + 1; place < BLOCK_SIZE; place++, seq++) {
        if (seq <= txn->erased || seq > txn->size ||
            (!is_open && !bit_is_set(bits.mv_data, place)) || !txn_leaf(txn, seq, &hash, &bytes))
            continue;
        const Record *record = arena_unpack(&count->arena, bytes.mv_data, bytes.mv_size);
        int64_t step = record ? step_of(count->refusals, record->time_ns) : -1;
        if (record && is_counted(count->refusals, step) && outcome_refuses(record->outcome))
            count->refusals->counts[step]++;
    }
}

/* Of the 2^up sealed blocks from `first` on. */
static void count_subtree(struct count *count, unsigned up, uint64_t first)
{
    struct txn *txn = count->txn;
    uint64_t end = first + ((uint64_t)1 << up);
    struct node node;

    if (end * BLOCK_SIZE <= txn->erased || txn->error)
        return;
    if (node_get(txn, BLOCK_HEIGHT + up, first >> up, &node)) {
        int64_t step = step_of(count->refusals, node.earliest);
        bool in_one = step == step_of(count->refusals, node.latest);
        if (in_one && !is_counted(count->refusals, step))
            return;
        if (in_one && first * BLOCK_SIZE >= txn->erased) {
            count->refusals->counts[step] += count_postings(count, first, end);
            return;
        }
    }
    if (!up) {
        count_records(count, first);
        return;
    }
    count_subtree(count, up - 1, first);
    count_subtree(count, up - 1, (first + end) / 2);
}

/* Of all that a full subtree's counts depend on. */
static uint64_t key_of(const struct count *count, const struct node *node)
{
    const struct refusals *refusals = count->refusals;
    const uint64_t terms[] = {(uint64_t)refusals->since_ns, (uint64_t)refusals->step_ns,
                              count->txn->erased};
    uint64_t key;

    crypto_shorthash((uint8_t *)&key, (const uint8_t *)terms, sizeof(terms), node->hash.bytes);
    return key;
}

/* The same as count_subtree(), from the memo if that has each span which the subtree touches. */
static void count_remembered(struct count *count, unsigned up, uint64_t first)
{
    struct refusals *all = count->refusals, own = *all;
    AUTO_FREE uint64_t *counts = own.counts = xcalloc(all->steps, sizeof(*counts));
    struct node node;

    if (!node_get(count->txn, BLOCK_HEIGHT + up, first >> up, &node)) {
        count_subtree(count, up, first);
        return;
    }
    uint64_t key = key_of(count, &node), tag = key & ~COUNT_BITS;
    int64_t from = node.earliest < all->since_ns ? 0 : step_of(all, node.earliest);
    int64_t to = step_of(all, node.latest);
    bool is_known = true;

    for (int64_t step = from; step <= to && is_counted(all, step); step++) {
        uint64_t entry = all->memo->entries[(key + (uint64_t)step) % MEMO_ENTRIES];
        is_known &= (entry & ~COUNT_BITS) == tag;
        counts[step] = entry & COUNT_BITS;
    }
    if (!is_known) {
        memset(counts, 0, all->steps * sizeof(*counts));
        count->refusals = &own;
        count_subtree(count, up, first);
        count->refusals = all;
    }
    for (int64_t step = from; step <= to && is_counted(all, step); step++) {
        all->counts[step] += counts[step];
        if (counts[step] <= COUNT_BITS && !count->txn->error)
            all->memo->entries[(key + (uint64_t)step) % MEMO_ENTRIES] = tag | counts[step];
    }
}

/* The tree is a row of full subtrees, largest first, and then the open block. */
static int count_all(struct txn *txn, void *refusals, struct fault *fault UNUSED)
{
    struct terms terms = {0};
    uint64_t first = 0, sealed = txn->size / BLOCK_SIZE;

    add_number_term(&terms, 'x', 1);
    struct count count = {.txn = txn, .refusals = refusals, .term = terms.items[0]};
    while (first < sealed) {
        unsigned up = 63 - (unsigned)__builtin_clzll(sealed - first);
        count_remembered(&count, up, first);
        first += (uint64_t)1 << up;
    }
    count_records(&count, sealed);
    arena_free(&count.arena);
    return txn->error ? -1 : 0;
}

int refusals_count(struct reader *reader, struct refusals *refusals, struct fault *fault)
{
    return reader_read(reader, count_all, refusals, fault);
}
