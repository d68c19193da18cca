/* Undoes a body's Content-Encoding, piece by piece. Trusts nothing in the body. */
#pragma once

#include "proto/buf.h"

struct decoder;

/* NULL for an encoding other than none, gzip, deflate and zstd. */
struct decoder *decoder_new(const char *encoding);
void decoder_free(struct decoder *decoder); /* NULL is fine */

/* Appends to `out`. False if the body is corrupt, or `out` is full. */
bool decoder_feed(struct decoder *decoder, const void *bytes, size_t length, struct buf *out);
