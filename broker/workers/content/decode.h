/* Decodes text that a model reads and a person would not see. */
#pragma once

#include "broker/workers/content/mapped_text.h"

/* All that a document says, as UTF-8. Without `parse_html`, markup stays as it is. */
void decode_document(struct mapped_text *revealed, const void *bytes, size_t length,
                     bool parse_html);

/* The form in which text is compared: lower case, without accents or look-alike letters. */
void decode_fold(struct mapped_text *folded, const struct mapped_text *revealed);

/* The passes. */
rewrite_pass decode_utf16, decode_latin1, decode_invisible; /* unicode.c */
rewrite_pass decode_base64, decode_hex;                     /* blocks.c */
rewrite_pass decode_html;                                   /* html.c */

/* The value of `count` hexadecimal digits, or -1. Stops at the first byte that is not one. */
int32_t decode_hex_digits(const uint8_t *text, size_t count);
