/* Searching and erasing the index over `arg`. Blocks whose filter is missing are read. */
#include "broker/query/search.h"

static const uint8_t *rows_of(struct txn *txn, uint64_t block)
{
    MDB_val value;
    return block / GROUP_SIZE < txn->size / BLOCK_SIZE / GROUP_SIZE &&
                   txn_get(txn, TABLE_NODES, GROUP_KEY(block), &value) &&
                   value.mv_size == (size_t)GRAM_COUNT * ROW_SIZE
               ? value.mv_data
               : NULL;
}

void grams_erase(struct txn *txn, uint64_t block)
{
    if (grams_of(txn, block))
        txn_delete_here(txn, TABLE_GRAMS);
    if ((block + 1) % GROUP_SIZE == 0 && rows_of(txn, block))
        txn_delete_here(txn, TABLE_NODES);
}

bool grams_cover(struct txn *txn, uint64_t block, const struct grams *grams)
{
    const uint8_t *filter = grams_of(txn, block), *rows = rows_of(txn, block);

    for (size_t bit = 0; (bit = next_gram(grams->bytes, bit)) < GRAM_COUNT; bit++)
        if (!filter || !bit_is_set(filter, bit) ||
            (rows && !bit_is_set(rows + bit * ROW_SIZE, block % GROUP_SIZE)))
            return false;
    return true;
}

/* Each row that is read costs a page fault, so the gram that ruled out the last group goes first.
 */
static uint64_t skip_in_group(const uint8_t *rows, const char *text, size_t column, bool backwards)
{
    static _Thread_local size_t lead;
    size_t length = strlen(text), count = length < GRAM ? 0 : length - GRAM + 1;
    uint8_t columns[ROW_SIZE], any = 1;
    uint64_t skip = 0;

    memset(columns, 0xff, sizeof(columns));
    for (size_t tried = 0; any && tried < count; tried++) {
        size_t at = (lead + tried) % count;
        const uint8_t *row = rows + gram_bit(text + at) * ROW_SIZE;
        any = 0;
        for (size_t i = 0; i < ROW_SIZE; i++)
            any |= columns[i] &= row[i];
        lead = any ? lead : at;
    }
    for (; column < GROUP_SIZE && !bit_is_set(columns, column); skip++)
        column = backwards ? column - 1 : column + 1;
    return skip;
}

uint64_t grams_skip(struct txn *txn, const char *text, uint64_t block, bool backwards)
{
    const uint8_t *rows = rows_of(txn, block), *filter = rows ? NULL : grams_of(txn, block);

    if (rows)
        return skip_in_group(rows, text, block % GROUP_SIZE, backwards);
    for (size_t at = 0, length = strlen(text); filter && at + GRAM <= length; at++)
        if (!bit_is_set(filter, gram_bit(text + at)))
            return 1;
    return 0;
}
