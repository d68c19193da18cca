/* The signed, append-only record in LMDB, as a writer sees it. Many processes share one store. */
#pragma once

#include "proto/blob.h"
#include "proto/fault.h"
#include "proto/record.pb-c.h"

enum {
    STORE_FORMAT = 1
};

typedef Portero__Record Record;
#define KIND(name) PORTERO__RECORD__KIND__##name

struct store;

/* Opens the store of a state folder for appending. The first use makes it, and its signing key. */
struct store *store_open(const char *state_path, struct fault *fault);
void store_close(struct store *store);

/* One synced commit that ends in a signed checkpoint: all of it is on disk, or none. Sets each
 * record's `v` and `seq`. Once the store is found damaged, or one of its files removed or replaced,
 * every call fails with ESTALE. */
int store_append(struct store *store, Portero__Record *const *records, size_t record_count,
                 const struct blob *blobs, size_t blob_count, struct fault *fault);

/* From now on, a crash on the store's pages ends the process with a message and `status`. */
void store_explain_crashes(int status);
