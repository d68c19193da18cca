/* Cuts folded text into sentences, and notes the signs in each. */
#pragma once

#include "broker/workers/content/lexicon.h"
#include "broker/workers/content/mapped_text.h"

struct sentence {
    struct range place;
    uint32_t paragraph, row; /* a row of JSON Lines has nothing to do with the next */
    struct range label;      /* the word in a leading "word:" or "[word]" */
    uint8_t weights[SIGN_COUNT];
    unsigned hiding;      /* over any of it */
    unsigned sign_hiding; /* over the first word of a sign */
    bool quoted;          /* a sign stands within quotation marks or a code block */
    bool introduces;      /* it ends with a colon */
};

/* Only those with a sign. The caller frees the array. */
struct sentence *sentences_find(const struct mapped_text *folded, size_t *count);
