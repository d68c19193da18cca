/* The values of proto/json.h that reports need and the broker does not: numbers, times, hashes. */
#pragma once

#include "proto/json.h"

void json_add_hex(struct buf *out, const char *name, const void *bytes, size_t length);
void json_add_time(struct buf *out, const char *name, int64_t nanoseconds); /* RFC 3339 */
void json_add_int(struct buf *out, const char *name, int64_t number);
void json_add_uint(struct buf *out, const char *name, uint64_t number);
void json_add_null(struct buf *out, const char *name);

/* json_add_raw() for a value in a buffer of its own, which passes on its failure. */
void json_add_buf(struct buf *out, const char *name, const struct buf *json);
