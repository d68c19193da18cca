/* Part of the stored format. A filter that is missing hides nothing: its blocks are read. */
#include "broker/record/grams.h"

enum {
    GRAM = 4,
    GROUP_SIZE = 256, /* blocks */
    ROW_SIZE = GROUP_SIZE / 8,
};

#define GROUP_KEY(block) NUMBER_KEY((uint64_t)0xff << 56 | (block) / GROUP_SIZE)

static size_t gram_bit(const void *bytes)
{
    uint32_t gram;
    memcpy(&gram, bytes, GRAM);
    return (le32toh(gram) * 0x9e3779b1U) >> (32 - GRAM_BITS);
}

void grams_add(struct grams *grams, ProtobufCBinaryData arg)
{
    for (size_t at = 0; at + GRAM <= arg.len; at++)
        bit_set(grams->bytes, gram_bit(arg.data + at));
}

/* The first bit from `bit` on that is set, or GRAM_COUNT. */
static size_t next_gram(const uint8_t *filter, size_t bit)
{
    for (; bit < GRAM_COUNT; bit = (bit | 7) + 1)
        if (filter[bit / 8] >> bit % 8)
            return bit + (size_t)__builtin_ctz(filter[bit / 8] >> bit % 8);
    return GRAM_COUNT;
}

static const uint8_t *filter_of(struct txn *txn, uint64_t block)
{
    MDB_val value;
    return txn_get(txn, TABLE_GRAMS, NUMBER_KEY(block), &value) &&
                   value.mv_size == sizeof(struct grams)
               ? value.mv_data
               : NULL;
}

static const uint8_t *rows_of(struct txn *txn, uint64_t block)
{
    MDB_val value;
    return block / GROUP_SIZE < txn->size / BLOCK_SIZE / GROUP_SIZE &&
                   txn_get(txn, TABLE_NODES, GROUP_KEY(block), &value) &&
                   value.mv_size == (size_t)GRAM_COUNT * ROW_SIZE
               ? value.mv_data
               : NULL;
}

void grams_seal(struct txn *txn, uint64_t block, const struct grams *grams)
{
    txn_put(txn, TABLE_GRAMS, NUMBER_KEY(block), VALUE(grams, sizeof(*grams)), MDB_APPEND);
    if ((block + 1) % GROUP_SIZE)
        return;

    AUTO_FREE uint8_t *rows = xcalloc(GRAM_COUNT, ROW_SIZE);
    for (size_t column = 0; column < GROUP_SIZE; column++) {
        const uint8_t *filter = filter_of(txn, block + 1 - GROUP_SIZE + column);
        for (size_t bit = 0; filter && (bit = next_gram(filter, bit)) < GRAM_COUNT; bit++)
            bit_set(rows + bit * ROW_SIZE, column);
    }
    txn_put(txn, TABLE_NODES, GROUP_KEY(block), VALUE(rows, (size_t)GRAM_COUNT * ROW_SIZE), 0);
}

void grams_erase(struct txn *txn, uint64_t block)
{
    if (filter_of(txn, block))
        txn_delete_here(txn, TABLE_GRAMS);
    if ((block + 1) % GROUP_SIZE == 0 && rows_of(txn, block))
        txn_delete_here(txn, TABLE_NODES);
}

bool grams_cover(struct txn *txn, uint64_t block, const struct grams *grams)
{
    const uint8_t *filter = filter_of(txn, block), *rows = rows_of(txn, block);

    for (size_t bit = 0; (bit = next_gram(grams->bytes, bit)) < GRAM_COUNT; bit++)
        if (!filter || !bit_is_set(filter, bit) ||
            (rows && !bit_is_set(rows + bit * ROW_SIZE, block % GROUP_SIZE)))
            return false;
    return true;
}

static uint64_t skip_in_group(const uint8_t *rows, const char *text, size_t column, bool backwards)
{
    uint8_t columns[ROW_SIZE], any = 1;
    uint64_t skip = 0;

    memset(columns, 0xff, sizeof(columns));
    for (size_t at = 0, length = strlen(text); any && at + GRAM <= length; at++) {
        const uint8_t *row = rows + gram_bit(text + at) * ROW_SIZE;
        any = 0;
        for (size_t i = 0; i < ROW_SIZE; i++)
            any |= columns[i] &= row[i];
    }
    for (; column < GROUP_SIZE && !bit_is_set(columns, column); skip++)
        column = backwards ? column - 1 : column + 1;
    return skip;
}

uint64_t grams_skip(struct txn *txn, const char *text, uint64_t block, bool backwards)
{
    const uint8_t *rows = rows_of(txn, block), *filter = rows ? NULL : filter_of(txn, block);

    if (rows)
        return skip_in_group(rows, text, block % GROUP_SIZE, backwards);
    for (size_t at = 0, length = strlen(text); filter && at + GRAM <= length; at++)
        if (!bit_is_set(filter, gram_bit(text + at)))
            return 1;
    return 0;
}
