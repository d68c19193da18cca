/* Counts from the indexes, which `verify` checks. A subtree whose times all fall in one span is
 * counted by its postings; only a block that lies across two spans has its refusals read. */
#include "broker/query/refusals.h"

#include "broker/query/search.h"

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
        if (is_counted(count->refusals, step) && outcome_refuses(record->outcome))
            count->refusals->counts[step]++;
    }
}

/* Of the 2^up blocks from `first` on. */
static void count_subtree(struct count *count, unsigned up, uint64_t first)
{
    struct txn *txn = count->txn;
    uint64_t end = first + ((uint64_t)1 << up);
    struct node node;

    if (first * BLOCK_SIZE >= txn->size || end * BLOCK_SIZE <= txn->erased || txn->error)
        return;
    if (end * BLOCK_SIZE <= txn->size && node_get(txn, BLOCK_HEIGHT + up, first >> up, &node)) {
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

static int count_all(struct txn *txn, void *refusals, struct fault *fault UNUSED)
{
    struct terms terms = {0};

    add_number_term(&terms, 'x', 1);
    struct count count = {.txn = txn, .refusals = refusals, .term = terms.items[0]};
    count_subtree(&count, 63 - BLOCK_HEIGHT, 0);
    arena_free(&count.arena);
    return txn->error ? -1 : 0;
}

int refusals_count(struct reader *reader, struct refusals *refusals, struct fault *fault)
{
    return reader_read(reader, count_all, refusals, fault);
}
