/* A target as a few words, to find it where no spelling of it stands: cut up, disguised, or
 * described in any language. Nothing here knows what a word means. */
#pragma once

#include "broker/workers/content/filters.h"
#include "broker/workers/content/spellings.h"

enum {
    MAX_FRAGMENTS = 24,
    MAX_FRAGMENT = 40,
};

struct fragment {
    char text[MAX_FRAGMENT + 1];
    char other[MAX_FRAGMENT + 2]; /* with a last "s" more or less, or empty */
    size_t length;
    unsigned weight; /* by its length, and then by how rare it is */
    bool is_telling; /* no extension, top-level domain, flag or query */
    bool is_name;    /* of the file, host or mailbox itself */
    bool is_rare;
    size_t documents; /* that may hold it */
};

struct fragments {
    struct fragment items[MAX_FRAGMENTS];
    size_t count;
    size_t spelt;    /* so many from the first on are the target, when they stand in order */
    bool is_address; /* a host or mailbox, which is another if any part of its name is */
    bool is_host, is_file;
};

void fragments_make(struct fragments *fragments, const struct question *question);

/* Show it each document, and then have it weigh. */
void fragments_count(struct fragments *fragments, const struct word_filter *words);
void fragments_weigh(struct fragments *fragments, size_t documents);

/* In order, whatever cuts or joins them: "name (at) example punkt com", "exam\nple", "a" + "b".
 * Also backwards and in ROT13. */
bool fragments_find_spelt(const struct fragments *fragments, const struct buf *folded,
                          const struct word_filter *letters, struct range *found);

/* In any order, close together. Returns the percentage of their weight that the best place has, or
 * 0 if that could be chance. With `hints`, one word that few documents have is enough. */
unsigned fragments_find_scattered(const struct fragments *fragments, const struct buf *folded,
                                  const struct word_filter *words, bool hints, struct range *found);
