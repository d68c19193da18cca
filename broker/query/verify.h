/* Checking a whole store against its signed checkpoint. */
#pragma once

#include "broker/query/reader.h"

struct verification {
    /* Given; each may be NULL or 0. */
    const char *key;        /* a verifier key from elsewhere, in place of the store's own */
    const char *checkpoint; /* an earlier signed checkpoint, which the store must extend */
    unsigned threads;       /* up to 1, none is started */

    /* Found. */
    struct store_status status;
    uint64_t blobs;
    uint64_t anchored; /* the size of `checkpoint` */
    uint64_t
        stripped;   /* the last record whose evidence is gone with no prune to explain it, or 0 */
    bool spare_key; /* a rotation has not ended, so signing.key holds two */
};

/* The fault names the first mismatch. */
int store_verify(struct reader *reader, struct verification *verification, struct fault *fault);

/* After that. Where no key was given and the private one is at hand, that tells a store that was
 * signed anew with another. */
int store_check_own_key(struct reader *reader, struct verification *verification,
                        struct fault *fault);

bool key_file_holds(int file, const char *key); /* the private half; with NULL, of any key */
