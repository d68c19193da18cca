/* Erasing the oldest records and their content, so that the tree still verifies. */
#pragma once

#include "broker/record/store.h"

struct pruning {
    /* Given: one or both. */
    int64_t before_ns;  /* erase what is older, but nothing of a live run */
    uint64_t max_bytes; /* erase until about this much is in use */
    bool content_only;  /* erase blobs and keep the records */
    bool dry_run;

    /* Found. */
    uint64_t records, blobs;
    uint64_t through; /* the last record that goes */
    uint64_t seq;     /* of the `prune` record; 0 if there was nothing to erase */
    uint64_t bytes_before, bytes_after;
};

/* Works in short commits beside live brokers, and on a full disk. */
int store_prune(struct store *store, struct pruning *pruning, struct fault *fault);
