/* The inside of `struct store`, which appending, pruning and rotation share. */
#pragma once

#include "broker/record/checkpoint.h"
#include "broker/record/db.h"

#define RESERVE_FILE STORE_FOLDER "/reserve"

struct store {
    struct db db;
    struct signer *signer, *successor;
    int key_file;         /* kept open, to read a successor from */
    txn_work *hand_over;  /* if set, it gets the store before each batch */
    struct fault failure; /* the last; repeated for good once the store is lost */

    /* The last tree that this handle signed, and so need not check again. */
    struct frontier frontier;
    char run[64]; /* the run that it started */
    uint64_t ordinal;
    uint64_t shed_at; /* the size when it last let go of its pages */
};

txn_work store_match_key; /* has the store sign with the key that its data names */

/* The frontier as it is stored. Nothing vouches for it yet. */
bool frontier_load(struct txn *txn, struct frontier *frontier);

/* Room on the disk that only pruning may use. Best effort. */
void reserve_make(const struct db *db);
