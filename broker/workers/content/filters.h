/* Which words a text may hold, so that most documents need not be searched. */
#pragma once

#include "proto/buf.h"

struct word_filter {
    uint8_t *bits;
    size_t size;
};

/* Whether it may hold each word of `text`, whole. */
void word_filter_make(struct word_filter *filter, const struct buf *folded);
bool word_filter_admits(const struct word_filter *filter, const char *text);

/* The same, even if marks and blanks cut the words up. */
void letter_filter_make(struct word_filter *filter, const struct buf *folded);
bool letter_filter_admits(const struct word_filter *filter, const char *text);
