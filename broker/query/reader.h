/* Reading the store. No transaction is open between calls or while a visitor runs, so a caller may
 * block or call back in. LMDB allows a process one handle on a store: a reader or a writer. */
#pragma once

#include "broker/record/store.h"
#include "proto/buf.h"
#include "proto/outcome.h"
#include "proto/wire.h"

#define VIA(name) PORTERO__RECORD__VIA__##name

struct reader;

/* A state folder with no store yet reads as empty until it gets one. A `copy` must have a store,
 * and no byte of it changes. After this, only a store that appears later needs a path opened. */
struct reader *reader_open(const char *state_path, bool copy, struct fault *fault);
void reader_close(struct reader **reader);
#define AUTO_READER __attribute__((cleanup(reader_close)))
const char *reader_path(const struct reader *reader);
bool reader_is_bundle(const struct reader *reader);

struct store_status {
    uint64_t size;   /* the last seq */
    uint64_t erased; /* records 1 to this were pruned */
    uint64_t bytes;  /* in use */
    char key[128];   /* the public key, as a signed-note verifier key; "" if there is no store */
    char checkpoint[320];
};

int reader_status(struct reader *reader, struct store_status *status, struct fault *fault);

enum {
    MAX_TARGETS = 8,
    LEAST_HASH_DIGITS = 8,
};

struct hash_start {
    uint8_t bytes[SHA256_SIZE];
    size_t digits; /* hexadecimal ones: 0, or from LEAST_HASH_DIGITS */
};

bool hash_starts_with(ProtobufCBinaryData hash, const struct hash_start *start);

/* All of it must match. Zero and NULL match anything. */
struct query {
    const char *run, *agent, *tool;
    const char *arg;              /* any part of `arg` */
    const char *source;           /* the trigger's source, or its last path segments */
    const uint8_t *source_sha256; /* the trigger's snapshot */
    struct list targets;          /* any one will do: see target_is_within() */
    struct hash_start sha256;     /* of any content that the record names */
    bool by_uid;
    uint32_t uid; /* who started the run */
    Portero__Record__Kind kind;
    Portero__Record__Via via;
    Outcome outcome;
    bool refused;
    uint64_t ref;
    bool ref_block; /* or any record in its block; only for a store that is read directly */
    int64_t since_ns, until_ns; /* since <= time < until */
    uint64_t after, before;     /* after < seq < before */
    uint64_t limit;
    bool newest_first;
};

/* Whether `end` is all of `name`, or its last path segments. */
bool name_ends_in(ProtobufCBinaryData name, ProtobufCBinaryData end);

/* The record is valid during the call alone. Returning false ends the query. */
typedef bool record_visitor(void *context, const Record *record);

int reader_query(struct reader *reader, const struct query *query, record_visitor *visit,
                 void *context, struct fault *fault);

/* Free it with AUTO_MESSAGE. fault->code is ENOENT if it was pruned or never written. */
Record *reader_get(struct reader *reader, uint64_t seq, struct fault *fault);

/* Appends a record's bytes as they were hashed. */
int reader_leaf(struct reader *reader, uint64_t seq, struct buf *out, struct fault *fault);

/* Appends a blob's bytes. False if it was erased, or does not match its hash. */
bool reader_blob(struct reader *reader, ProtobufCBinaryData sha256, struct buf *out);

/* The blob that holds a trigger's passage, at `offset` less `part_offset`; empty if it has none. */
ProtobufCBinaryData trigger_snapshot(const Portero__Trigger *trigger);

/* Shows each hash by which a record names a blob. */
void record_each_blob(const Record *record, void (*visit)(void *context, const uint8_t *sha256),
                      void *context);
