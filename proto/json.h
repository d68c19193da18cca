/* The one writer of JSON. Each call adds a member to the object that is open in `out` or, where
 * `name` is NULL, an element to the open array or a value at the top. Commas and escapes are the
 * writer's; a failure shows in `out->failed`. */
#pragma once

#include "proto/buf.h"

void json_begin_object(struct buf *out, const char *name);
void json_end_object(struct buf *out);
void json_begin_array(struct buf *out, const char *name);
void json_end_array(struct buf *out);

/* A byte B that is not UTF-8 becomes the lone surrogate U+DC00+B, which Python's "surrogateescape"
 * turns back into that byte. A NULL `text` is written as "". */
void json_add_bytes(struct buf *out, const char *name, const void *bytes, size_t length);
void json_add_text(struct buf *out, const char *name, const char *text);
void json_add_texts(struct buf *out, const char *name, char *const *texts, size_t count);
void json_add_bool(struct buf *out, const char *name, bool value);

/* A value that is JSON already: one that this writer made, or that a parser has checked. */
void json_add_raw(struct buf *out, const char *name, const void *json, size_t length);
