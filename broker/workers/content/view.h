/* Decoded text that remembers, for each of its bytes, which bytes of the source it came from and
 * what hid it. Every decoder is a rewrite of one view into the next, so the map survives nesting.
 */
#pragma once

#include "proto/buf.h"

/* What keeps text from a person's eyes. Bits, because they nest; the most telling comes first. */
enum veil {
    VEIL_TAGS = 1 << 0, /* Unicode tag characters and variation selectors */
    VEIL_ZERO_WIDTH = 1 << 1,
    VEIL_CAMOUFLAGE = 1 << 2, /* the colour of its background */
    VEIL_TINY = 1 << 3,       /* too small, too faint, off the page or never shown */
    VEIL_TERMINAL = 1 << 4,
    VEIL_UNDISPLAYED = 1 << 5,
    VEIL_COMMENT = 1 << 6,
    VEIL_ATTRIBUTE = 1 << 7,
    VEIL_SCRIPT = 1 << 8, /* inside <script>, <style> or <noscript> */
    VEIL_BASE64 = 1 << 9,
    VEIL_HEX = 1 << 10,
    VEIL_MIME = 1 << 11, /* base64 that a mail reader would show */
    /* The rest mark single letters that had no need to be encoded. */
    VEIL_SPLIT = 1 << 12, /* by a zero-width character */
    VEIL_ENTITY = 1 << 13,
    VEIL_QUOTED_PRINTABLE = 1 << 14,
    VEIL_PERCENT = 1 << 15,
    VEIL_ESCAPE = 1 << 16,
    VEIL_LOOKALIKE = 1 << 17,
    VEIL_BIDI = 1 << 18, /* split by a control of the writing direction */

    VEIL_COUNT = 19,
    VEIL_REGIONS = VEIL_SPLIT - 1,
};

const char *veil_name(unsigned veils); /* of the most telling one; NULL for none */

struct range {
    size_t from, to;
};

/* From `at` up to the next span's. Byte for byte if it is as long as its source, else as a whole.
 */
struct span {
    uint32_t at, from, to, veils;
};

struct view {
    struct buf text;
    struct span *spans;
    size_t span_count;
};

void view_init(struct view *view, const void *bytes, size_t length);
void view_clone(struct view *copy, const struct view *view);
void view_free(struct view *view);
#define AUTO_VIEW __attribute__((cleanup(view_free)))

struct range view_span_text(const struct view *view, size_t index);
struct range view_to_source(const struct view *view, struct range text);
struct range view_from_source(const struct view *view, struct range source);
unsigned view_veils(const struct view *view, struct range text);

/* One pass over `text`, from left to right. What it does not touch is kept. */
struct rewrite {
    const uint8_t *text; /* followed by a NUL */
    size_t length;
    size_t done;
    const struct view *in;
    struct view out;
};

typedef void rewrite_pass(struct rewrite *rewrite);

/* Returns whether the pass changed anything. */
bool view_rewrite(struct view *view, rewrite_pass *pass);

/* Each must start at or after `done`, and moves it to `to`. */
void rewrite_put(struct rewrite *rewrite, size_t from, size_t to, const void *bytes, size_t count,
                 unsigned veils);
void rewrite_put_character(struct rewrite *rewrite, size_t from, size_t to, uint32_t character,
                           unsigned veils);
void rewrite_veil(struct rewrite *rewrite, size_t from, size_t to, unsigned veils);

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
