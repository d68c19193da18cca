/* The index for any part of an `arg`: a Bloom filter over the runs of four bytes in each block. A
 * full group of blocks also has its filters transposed, so that a search reads a few rows of
 * the group in place of every filter. */
#pragma once

#include "broker/record/db.h"

enum {
    BLOCK_HEIGHT = 8,
    BLOCK_SIZE = 1 << BLOCK_HEIGHT, /* block B holds seq B * BLOCK_SIZE + 1 and on */
    GRAM = 4,
    GRAM_BITS = 13,
    GRAM_COUNT = 1 << GRAM_BITS,
    GROUP_SIZE = 256, /* blocks */
    ROW_SIZE = GROUP_SIZE / 8,
};

#define GROUP_KEY(block) NUMBER_KEY((uint64_t)0xff << 56 | (block) / GROUP_SIZE)

struct grams {
    uint8_t bytes[GRAM_COUNT / 8];
};

static inline void bit_set(uint8_t *bytes, size_t bit)
{
    bytes[bit / 8] |= (uint8_t)(1 << bit % 8);
}

static inline bool bit_is_set(const uint8_t *bytes, size_t bit)
{
    return bytes[bit / 8] >> bit % 8 & 1;
}

size_t gram_bit(const void *bytes);
size_t next_gram(const uint8_t *filter, size_t bit);      /* the next that is set, or GRAM_COUNT */
const uint8_t *grams_of(struct txn *txn, uint64_t block); /* its stored filter, or NULL */

void grams_add(struct grams *grams, ProtobufCBinaryData arg);
void grams_seal(struct txn *txn, uint64_t block, const struct grams *grams);
