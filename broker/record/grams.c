/* Part of the stored format. A filter that is missing hides nothing: its blocks are read. */
#include "broker/record/grams.h"

size_t gram_bit(const void *bytes)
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

size_t next_gram(const uint8_t *filter, size_t bit)
{
    for (; bit < GRAM_COUNT; bit = (bit | 7) + 1)
        if (filter[bit / 8] >> bit % 8)
            return bit + (size_t)__builtin_ctz(filter[bit / 8] >> bit % 8);
    return GRAM_COUNT;
}

const uint8_t *grams_of(struct txn *txn, uint64_t block)
{
    MDB_val value;
    return txn_get(txn, TABLE_GRAMS, NUMBER_KEY(block), &value) &&
                   value.mv_size == sizeof(struct grams)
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
        const uint8_t *filter = grams_of(txn, block + 1 - GROUP_SIZE + column);
        for (size_t bit = 0; filter && (bit = next_gram(filter, bit)) < GRAM_COUNT; bit++)
            bit_set(rows + bit * ROW_SIZE, column);
    }
    txn_put(txn, TABLE_NODES, GROUP_KEY(block), VALUE(rows, (size_t)GRAM_COUNT * ROW_SIZE), 0);
}
