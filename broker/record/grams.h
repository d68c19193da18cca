/* The index for any part of an `arg`: a Bloom filter over the runs of four bytes in each block. A
 * full group of blocks also has its filters turned sideways, so that a search reads a few rows of
 * the group in place of every filter. */
#pragma once

#include "broker/record/index.h"

enum {
    GRAM_BITS = 13,
    GRAM_COUNT = 1 << GRAM_BITS,
};

struct grams {
    uint8_t bytes[GRAM_COUNT / 8];
};

void grams_add(struct grams *grams, ProtobufCBinaryData arg);
void grams_seal(struct txn *txn, uint64_t block, const struct grams *grams);
void grams_erase(struct txn *txn, uint64_t block); /* blocks go in order */

/* Whether what is stored has all of `grams`. */
bool grams_cover(struct txn *txn, uint64_t block, const struct grams *grams);

/* How many blocks, from this one on, are sure not to hold `text`. */
uint64_t grams_skip(struct txn *txn, const char *text, uint64_t block, bool backwards);
