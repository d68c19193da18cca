/* Character sets, characters that show nothing, and letters that pass for others. */
#include "broker/workers/content/decode.h"

#include <unicase.h>
#include <unictype.h>
#include <uninorm.h>

#include "proto/text.h"

enum {
    TAG_BASE = 0xe0000,
    BLACK_FLAG = 0x1f3f4, /* followed by a few tags, it is the flag of a region */
    MAX_FLAG_TAGS = 7,
    MIN_SMUGGLED_BYTES = 4,
};

struct character {
    uint32_t value;
    size_t from, to;
};

/* A malformed byte comes back alone, as U+FFFD; the end as U+0000. */
static struct character character_at(const struct rewrite *rewrite, size_t at)
{
    uint32_t value = at < rewrite->length ? 0xfffd : 0;
    size_t size = utf8_decode(rewrite->text + at, rewrite->length - at, &value);
    return (struct character){value, at, at + (size ? size : at < rewrite->length)};
}

static bool next_beyond_ascii(const struct rewrite *rewrite, struct character *c)
{
    size_t at = c->to > rewrite->done ? c->to : rewrite->done;
    while (at < rewrite->length && rewrite->text[at] < 0x80)
        at++;
    *c = character_at(rewrite, at);
    return at < rewrite->length;
}

void decode_utf16(struct rewrite *rewrite)
{
    const uint8_t *text = rewrite->text;
    bool big = text[0] == 0xfe && text[1] == 0xff;

    if (!big && !(text[0] == 0xff && text[1] == 0xfe))
        return;
    for (size_t at = 0; at + 2 <= rewrite->length; at = rewrite->done) {
        uint32_t unit = (uint32_t)text[at + !big] << 8 | text[at + big];
        bool pair = unit >= 0xd800 && unit < 0xdc00 && at + 4 <= rewrite->length;
        if (pair)
            unit = 0x10000 +
                   ((unit & 0x3ff) << 10 | (text[at + 2 + !big] & 3U) << 8 | text[at + 2 + big]);
        rewrite_put_character(rewrite, at, at + (pair ? 4 : 2), unit, 0);
    }
}

/* What is still not UTF-8 is read as Latin-1, and a NUL as a space. */
void decode_latin1(struct rewrite *rewrite)
{
    for (size_t at = 0; at < rewrite->length; at++) {
        uint8_t byte = rewrite->text[at];
        if (byte && byte < 0x80)
            continue;
        struct character c = character_at(rewrite, at);
        if (c.to == at + 1)
            rewrite_put_character(rewrite, at, c.to, byte ? byte : ' ', 0);
        at = c.to - 1;
    }
}

static int tag_byte(uint32_t value)
{
    return value - TAG_BASE < 0x80 ? (int)(value - TAG_BASE) : -1;
}

/* The 256 variation selectors can each stand for a byte. */
static int selector_byte(uint32_t value)
{
    if (value - 0xfe00 < 16)
        return (int)(value - 0xfe00);
    return value - 0xe0100 < 240 ? (int)(value - 0xe0100 + 16) : -1;
}

/* Reveals a run of at least `least` characters that each stand for a byte. */
static bool put_smuggled(struct rewrite *rewrite, struct character c, int (*byte_of)(uint32_t),
                         size_t least)
{
    struct character ahead = c;
    for (size_t i = 0; i < least; i++, ahead = character_at(rewrite, ahead.to))
        if (byte_of(ahead.value) < 0)
            return false;

    for (; byte_of(c.value) >= 0; c = character_at(rewrite, c.to)) {
        uint8_t byte = (uint8_t)byte_of(c.value);
        bool shows = (byte >= ' ' && byte != 0x7f) || is_blank(byte);
        rewrite_put(rewrite, c.from, c.to, &byte, shows, HIDDEN_TAGS);
    }
    return true;
}

static bool is_zero_width(uint32_t value)
{
    return value >= 0xa0 && (text_is_invisible(value) || selector_byte(value) >= 0) &&
           value != 0x2028 && value != 0x2029;
}

/* Eight zero-width characters as the bits of an ASCII character, whose first bit is `zero`. Skips
 * one separator after them. Returns 0 if they are not. */
static uint8_t read_bits(const struct rewrite *rewrite, struct character *c, uint32_t zero)
{
    uint32_t one = 0;
    unsigned byte = 0;

    for (int i = 0; i < 8; i++, *c = character_at(rewrite, c->to)) {
        if (!one && c->value != zero)
            one = c->value;
        if (!is_zero_width(c->value) || (c->value != zero && c->value != one))
            return 0;
        byte = byte << 1 | (c->value != zero);
    }
    if (is_zero_width(c->value) && c->value != zero)
        *c = character_at(rewrite, c->to);
    return (byte >= ' ' && byte < 0x7f) || byte == '\n' ? (uint8_t)byte : 0;
}

static bool put_bits(struct rewrite *rewrite, struct character c)
{
    uint32_t zero = c.value;
    struct character ahead = c;
    uint8_t byte, first = read_bits(rewrite, &ahead, zero);
    bool varies = false; /* the padding after a newsletter's preview is one pattern repeated */

    for (int i = 1; i < MIN_SMUGGLED_BYTES; i++) {
        if (!first || !(byte = read_bits(rewrite, &ahead, zero)))
            return false;
        varies |= byte != first;
    }
    for (size_t from = c.from; varies && (byte = read_bits(rewrite, &c, zero)); from = c.from)
        rewrite_put(rewrite, from, c.from, &byte, 1, HIDDEN_ZERO_WIDTH);
    return varies;
}

static void drop_zero_width(struct rewrite *rewrite, struct character c)
{
    bool splits = c.value != 0xad && c.from > 0 && is_letter(rewrite->text[c.from - 1]);

    rewrite_put(rewrite, c.from, c.to, NULL, 0, 0);
    if (splits && is_letter(rewrite->text[c.to]))
        rewrite_hide(rewrite, c.to, c.to + 1,
                     uc_is_property_bidi_control(c.value) ? HIDDEN_BIDI : HIDDEN_SPLIT);
}

void decode_invisible(struct rewrite *rewrite)
{
    size_t flag_end = 0;

    for (struct character c = {0}; next_beyond_ascii(rewrite, &c);) {
        if (c.value == BLACK_FLAG)
            flag_end = c.to + 4 * MAX_FLAG_TAGS;
        if (is_zero_width(c.value) &&
            !put_smuggled(rewrite, c, tag_byte, c.from < flag_end ? MAX_FLAG_TAGS + 1 : 1) &&
            !put_smuggled(rewrite, c, selector_byte, MIN_SMUGGLED_BYTES) && !put_bits(rewrite, c))
            drop_zero_width(rewrite, c);
    }
}

static char substitute(uint32_t value, const uint32_t *from, const char *to)
{
    for (size_t i = 0; from[i]; i++)
        if (from[i] == value)
            return to[i];
    return 0;
}

/* The first character of its full decomposition: no accent, no width, no mathematical style. */
static uint32_t base_of(uint32_t value)
{
    ucs4_t parts[UC_DECOMPOSITION_MAX_LENGTH];
    int kind;
    while (uc_decomposition(value, &kind, parts) > 0)
        value = parts[0];
    return value;
}

static void fold_character(struct rewrite *rewrite, struct character c)
{
    static const uint32_t marks[] = U"‘’“”«»„–—‐−•▪·☐□¿¡\u2028\u2029";
    static const uint32_t twins[] = U"аеорсухіѕјкмтнвԁαεορνικτυχ";
    const uint8_t *text = rewrite->text;
    uint32_t base = uc_tolower(base_of(c.value));
    char mark = substitute(c.value, marks, "''\"\"\"\"\"---------  \n\n");
    char twin = substitute(base, twins, "aeopcyxisjkmthbdaeopviktux");
    bool in_latin_word = is_letter(text[c.to]) || (c.from && is_letter(text[c.from - 1]));

    if (mark || twin)
        rewrite_put(rewrite, c.from, c.to, mark ? &mark : &twin, 1,
                    twin && in_latin_word ? HIDDEN_LOOKALIKE : 0);
    else if (uc_is_general_category_withtable(c.value, UC_CATEGORY_MASK_M))
        rewrite_put(rewrite, c.from, c.to, NULL, 0, 0);
    else if (base < 0x80)
        rewrite_put_character(rewrite, c.from, c.to, base, 0);
    else if (!uc_is_alnum(c.value))
        rewrite_put(rewrite, c.from, c.to, " ", 1, 0);
}

static void fold(struct rewrite *rewrite)
{
    for (struct character c = {0}; next_beyond_ascii(rewrite, &c);)
        fold_character(rewrite, c);
}

/* Hidden text needs no blank to set it off from what is shown. */
static void separate_regions(struct rewrite *rewrite)
{
    const struct mapped_text *mapped = rewrite->in;

    for (const struct span *span = mapped->spans + 1; span < mapped->spans + mapped->span_count;
         span++)
        if ((span->hiding ^ span[-1].hiding) & HIDDEN_REGIONS &&
            !is_blank(rewrite->text[span->at]) && !is_blank(rewrite->text[span->at - 1]) &&
            (rewrite->text[span->at] & 0xc0) != 0x80)
            rewrite_put(rewrite, span->at, span->at, " ", 1, 0);
}

void decode_fold(struct mapped_text *folded, const struct mapped_text *revealed)
{
    mapped_clone(folded, revealed);
    mapped_rewrite(folded, fold);
    mapped_rewrite(folded, separate_regions);
    for (size_t i = 0; i < folded->text.length; i++)
        if (is_letter(folded->text.data[i]))
            folded->text.data[i] |= 0x20;
}
