/* Hashes and times, as reports write them. */
#pragma once

#include "proto/buf.h"

void text_hex(struct buf *out, const void *bytes, size_t length);
void text_time(struct buf *out, int64_t nanoseconds); /* RFC 3339, UTC, microseconds */
