/* Finds the lexicon's phrases in a sentence. Each word is looked up once, so the time does not
 * grow with the number of phrases, and there is no backtracking beyond a phrase's own gaps. */
#pragma once

#include "broker/workers/content/lexicon.h"
#include "broker/workers/content/mapped_text.h"

enum {
    MAX_STEPS = 1408, /* in all phrases together */
    MAX_WORDS = 96,   /* a longer sentence is taken in parts */
};

struct word {
    struct range place;
    bool starts; /* a line or a sentence */
    bool leads;  /* an imperative could stand here */
    bool quoted;
    bool is_mark;
    uint64_t steps[MAX_STEPS / 64]; /* those that it matches */
};

/* Adds the steps that `text` matches to the word's. */
void phrases_look_up(struct word *word, const char *text, size_t length);

typedef void phrase_found(void *context, const struct phrase *phrase, const struct word *first);
void phrases_find(struct word *words, size_t count, phrase_found *found, void *context);
