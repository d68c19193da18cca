/* The lines of a bundle, which writing and checking share. */
#pragma once

#include "broker/query/bundle.h"

#define BASE64 sodium_base64_VARIANT_ORIGINAL
#define MAX_LINE (256 * MIB)

enum {
    BUNDLE_OF_ONE_RUN = 1, /* formats; a bundle gets the earliest that can hold it */
    BUNDLE_OF_RUNS = 2,
    BUNDLE_ROTATED = 3,
};

struct proven {
    struct buf leaf;
    struct hash proof[TREE_MAX_HEIGHT];
    size_t count;
};

bool is_proven(const struct proven *proven, struct checkpoint checkpoint, uint64_t seq);

/* The hashes of blobs. */
struct names {
    struct hash *items;
    size_t count;
};

void names_add(void *names, const uint8_t *sha256);
void names_sort(struct names *names);
bool names_have(const struct names *names, const uint8_t *sha256); /* once sorted */

void head_line(struct buf *out, const struct list *runs, const char *key, const char *checkpoint,
               const struct list *handovers);
void record_line(struct buf *out, const struct proven *proven, const Record *record);
void blob_line(struct buf *out, const struct blob *blob);
void tail_line(struct buf *out, uint64_t records, uint64_t blobs);
