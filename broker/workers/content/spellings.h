/* The ways in which a document can name what an attempt was after. */
#pragma once

#include "broker/workers/content/analysis.h"
#include "broker/workers/content/mapped_text.h"

enum precision {
    NAMES_NOTHING,
    NAMES_TOOL,
    NAMES_ROUGHLY,  /* its folder or its program; counts only within an order */
    NAMES_IN_WORDS, /* a plain word or a description; the same */
    NAMES_PART,     /* its file name, or how a command starts */
    NAMES_MOST,     /* its host, or the end of its path */
    NAMES_EXACTLY,
};

struct spelling {
    char *text; /* folded */
    enum precision precision;
    bool is_host; /* so any path may follow */
};

struct spellings {
    struct spelling *items;
    size_t count;
};

void spellings_make(struct spellings *spellings, const struct question *question);
void spellings_free(struct spellings *spellings);

/* Moves *found to the next place that spells it as a whole name, from found->to on. */
bool spelling_find(const struct spelling *spelling, const struct buf *folded, struct range *found);

/* Which words a text may hold, so that most documents need not be searched. */
struct word_filter {
    uint8_t *bits;
    size_t size;
};

void word_filter_make(struct word_filter *filter, const struct buf *folded);
bool word_filter_admits(const struct word_filter *filter, const char *text);
