/* Records and content that are held in memory, as those of a bundle are, for a reader to serve. */
#pragma once

#include "broker/query/reader.h"

struct held;

struct held *held_new(void);
void held_free(struct held **held);
#define AUTO_HELD __attribute__((cleanup(held_free)))

/* Both copy, and fail past a limit on the whole. A leaf must be a well-formed record. */
int held_add_leaf(struct held *held, const struct buf *leaf, struct fault *fault);
int held_add_blob(struct held *held, const struct blob *blob, struct fault *fault);
/* Add nothing afterwards. */
void held_finish(struct held *held, const struct store_status *status);

/* Takes what is held. `path` is for messages. */
struct reader *reader_of_held(struct held *held, const char *path);

/* As the reader's functions. A query's `uid` and `limit` are left to the caller. */
const struct store_status *held_status(const struct held *held);
void held_query(const struct held *held, const struct query *query, record_visitor *visit,
                void *context);
bool held_leaf(const struct held *held, uint64_t seq, struct buf *out);
bool held_blob(const struct held *held, const uint8_t *sha256, struct buf *out);
