/* Giving a store a new signing key, beside live runs. */
#pragma once

#include "broker/record/writer.h"

struct rotation {
    char old_key[KEY_TEXT_SIZE];
    struct signer *next;
    int file; /* signing.key, locked */
};

/* The store's next append, which must add a record, is then the one that hands over. Call
 * rotation_end() whatever comes of either. */
int rotation_begin(struct rotation *rotation, struct store *store, struct fault *fault);

/* Destroys the key that the store does not use: the old one, or after a failure the new one. */
int rotation_end(struct rotation *rotation, struct store *store, struct fault *fault);
