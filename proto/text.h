/* Showing bytes that an agent chose, so that they stay text wherever they land. */
#pragma once

#include "proto/buf.h"

/* Decodes one strict UTF-8 character. Returns its length in bytes, or 0 if it is malformed. */
size_t utf8_decode(const uint8_t *bytes, size_t length, uint32_t *character);
bool utf8_valid(const void *bytes, size_t length);

/* Controls, bidirectional marks, zero-width and tag characters: what a reader would not see. */
bool text_is_invisible(uint32_t character);

/* For people: invisible characters and malformed bytes become \n, \x1b, \u202e and the like. */
void text_escape(struct buf *out, const void *bytes, size_t length);
/* The same, but line feeds and tabs are kept. */
void text_escape_lines(struct buf *out, const void *bytes, size_t length);

/* For programs: a quoted JSON string. A byte B that is not UTF-8 becomes the lone surrogate
 * U+DC00+B, which Python's "surrogateescape" turns back into that byte. */
void text_json(struct buf *out, const void *bytes, size_t length);

/* A decimal number from 0 to `most`, with nothing else around it. */
bool text_to_number(const char *text, uint64_t most, uint64_t *number);
