/* Memory for unpacked records, all freed at once. */
#pragma once

#include "proto/base.h"
#include "proto/record.pb-c.h"

/* Starts zeroed. */
struct arena {
    struct arena_page *pages;
};

/* NULL if malformed. */
Portero__Record *arena_unpack(struct arena *arena, const void *bytes, size_t length);
void *arena_unpack_as(struct arena *arena, const ProtobufCMessageDescriptor *type,
                      ProtobufCBinaryData packed);
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
void arena_clear(struct arena *arena);
void arena_free(struct arena *arena);
#define AUTO_ARENA __attribute__((cleanup(arena_free)))
