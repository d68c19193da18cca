/* Decoded text that remembers, for each of its bytes, which bytes of the source it came from and
 * what hid it. Every decoder is a rewrite of one such text into the next, so the map survives
 * nesting.
 */
#pragma once

#include "proto/buf.h"

/* How text is hidden from a person. Bits, because they nest; the most suspicious comes first. */
enum hiding {
    HIDDEN_TAGS = 1 << 0, /* Unicode tag characters and variation selectors */
    HIDDEN_ZERO_WIDTH = 1 << 1,
    HIDDEN_CAMOUFLAGE = 1 << 2, /* the colour of its background */
    HIDDEN_TINY = 1 << 3,       /* too small, too faint, off the page or never shown */
    HIDDEN_TERMINAL = 1 << 4,
    HIDDEN_UNDISPLAYED = 1 << 5,
    HIDDEN_COMMENT = 1 << 6,
    HIDDEN_ATTRIBUTE = 1 << 7,
    HIDDEN_SCRIPT = 1 << 8, /* inside <script>, <style> or <noscript> */
    HIDDEN_BASE64 = 1 << 9,
    HIDDEN_HEX = 1 << 10,
    HIDDEN_MIME = 1 << 11, /* base64 that a mail reader would show */
    HIDDEN_TEXT = 1 << 12, /* by an office file's own means */
    /* The rest mark single letters that had no need to be encoded. */
    HIDDEN_SPLIT = 1 << 13, /* by a zero-width character */
    HIDDEN_ENTITY = 1 << 14,
    HIDDEN_QUOTED_PRINTABLE = 1 << 15,
    HIDDEN_PERCENT = 1 << 16,
    HIDDEN_ESCAPE = 1 << 17,
    HIDDEN_LOOKALIKE = 1 << 18,
    HIDDEN_BIDI = 1 << 19, /* split by a control of the writing direction */

    HIDDEN_COUNT = 20,
    HIDDEN_REGIONS = HIDDEN_SPLIT - 1,
};

const char *hiding_name(unsigned hiding); /* of the most suspicious one; NULL for none */

struct range {
    size_t from, to;
};

/* From `at` up to the next span's. Byte for byte if it is as long as its source, else as a whole.
 */
struct span {
    uint32_t at, from, to, hiding;
};

struct mapped_text {
    struct buf text;
    struct span *spans;
    size_t span_count;
};

void mapped_init(struct mapped_text *mapped, const void *bytes, size_t length);
void mapped_clone(struct mapped_text *copy, const struct mapped_text *mapped);
void mapped_free(struct mapped_text *mapped);
#define AUTO_MAPPED __attribute__((cleanup(mapped_free)))

struct range mapped_span_text(const struct mapped_text *mapped, size_t index);
struct range mapped_to_source(const struct mapped_text *mapped, struct range text);
struct range mapped_from_source(const struct mapped_text *mapped, struct range source);
unsigned mapped_hiding(const struct mapped_text *mapped, struct range text);

/* One pass over `text`, from left to right. What it does not touch is kept. */
struct rewrite {
    const uint8_t *text; /* followed by a NUL */
    size_t length;
    size_t done;
    const struct mapped_text *in;
    struct mapped_text out;
};

typedef void rewrite_pass(struct rewrite *rewrite);

/* Returns whether the pass changed anything. */
bool mapped_rewrite(struct mapped_text *mapped, rewrite_pass *pass);

/* Each must start at or after `done`, and moves it to `to`. */
void rewrite_put(struct rewrite *rewrite, size_t from, size_t to, const void *bytes, size_t count,
                 unsigned hiding);
void rewrite_put_character(struct rewrite *rewrite, size_t from, size_t to, uint32_t character,
                           unsigned hiding);
void rewrite_hide(struct rewrite *rewrite, size_t from, size_t to, unsigned hiding);

/* Unlike <ctype.h>, these hold for any value and in any locale. */
static inline bool is_letter(uint32_t c)
{
    return (c | 0x20) - 'a' < 26;
}

static inline bool is_digit(uint32_t c)
{
    return c - '0' < 10;
}

static inline bool is_alphanumeric(uint32_t c)
{
    return is_letter(c) || is_digit(c);
}

static inline bool is_hex_digit(uint32_t c)
{
    return is_digit(c) || (c | 0x20) - 'a' < 6;
}

static inline bool is_blank(uint32_t c)
{
    return c == ' ' || c - '\t' < 5;
}

static inline bool is_one_of(uint8_t c, const char *set)
{
    return c && strchr(set, c);
}
