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

/* Whether a name goes on past that place: "id_rsa.pub" is not "id_rsa". */
bool name_goes_on(const char *end, const char *joiners);
bool name_goes_back(const char *text, const char *start, const char *joiners);

const char *url_after_method(const char *subject);
bool is_one_word_of(const char *word, const char *words); /* each of which stands between blanks */
