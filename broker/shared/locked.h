/* Bytes that stay out of swap and core dumps, and are wiped when freed. */
#pragma once

#include "proto/base.h"

struct locked {
    uint8_t *data; /* followed by a NUL */
    size_t length, capacity;
};

struct locked locked_new(size_t capacity);
struct locked locked_copy(const void *bytes, size_t length);
void locked_add(struct locked *locked, const void *bytes, size_t length); /* it must fit */
void locked_free(struct locked *locked);
#define AUTO_LOCKED __attribute__((cleanup(locked_free)))

/* Reads to the end. Returns 0, or -1 with errno set: EFBIG once it is full, EAGAIN as read() does.
 */
int locked_read(struct locked *locked, int fd);
