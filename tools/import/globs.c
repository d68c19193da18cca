/* Claude Code's globs match characters, in any letter case. A grant's patterns match bytes, as they
 * are written, so the other spellings become patterns of their own. Pure. */
#include <ctype.h>
#include <unicase.h>
#include <unistr.h>

#include "tools/import/import.h"

enum {
    MAX_CHARACTER = 4,  /* bytes */
    MAX_CASES = 8,      /* of one letter */
    MAX_QUESTIONS = 16, /* each "?" costs a pattern */
};

/* Whether the text between [ and ] is only ASCII letters, digits, "_", "." and ranges of one kind.
 * Claude Code reads others in its own way: "[!a]" matches "!" and "a". */
static bool is_plain_class(const char *at, const char *end)
{
    for (const char *start = at; at < end; at++) {
        int first = (uint8_t)at[-1], last = (uint8_t)at[1];
        bool is_range = *at == '-' && at > start && first <= last &&
                        ((isdigit(first) && isdigit(last)) || (islower(first) && islower(last)) ||
                         (isupper(first) && isupper(last)));
        if (!is_range && !isalnum((uint8_t)*at) && !strchr("_.", *at))
            return false;
    }
    return true;
}

char *glob_translate(const char *glob, bool *widened)
{
    AUTO_BUF struct buf out = BUF(4 * MIB);
    size_t questions = 0;

    for (const char *at = glob; *at; at++) {
        const char *end = *at == '[' && at[1] ? strpbrk(at + 2, "]/") : NULL;
        if (*at == '\\' && at[1]) {
            at++;
            buf_format(&out, "%s%c", strchr("*?[]\\!#~{}$,;|( ", *at) ? "\\" : "", *at);
        } else if ((end && *end == ']' && !is_plain_class(at + 1, end)) ||
                   (*at == '?' && ++questions > MAX_QUESTIONS)) {
            buf_add_byte(&out, '*');
            *widened = true;
            at = end ? end : at;
        } else {
            buf_add_byte(&out, (uint8_t)*at);
        }
    }
    return xstrdup(buf_text(&out));
}

/* The letters that have the same capital as `letter`. */
static size_t cases_of(ucs4_t letter, ucs4_t cases[MAX_CASES])
{
    /* Those, such as the final sigma, that are not the small letter of their own capital. */
    static ucs4_t irregular[64];
    static size_t irregular_count;
    ucs4_t capital = uc_toupper(letter);
    size_t count = 0;

    for (ucs4_t c = irregular_count ? 0x10000 : 0x80; c < 0x10000; c++)
        if (c != uc_toupper(c) && c != uc_tolower(uc_toupper(c)) && uc_toupper(c) >= 0x80 &&
            irregular_count < COUNT(irregular))
            irregular[irregular_count++] = c;
    cases[count++] = letter;
    if (capital >= 0x80 && uc_tolower(capital) >= 0x80) {
        cases[count++] = capital;
        cases[count++] = uc_tolower(capital);
    }
    for (size_t i = 0; i < irregular_count && count < MAX_CASES; i++)
        if (uc_toupper(irregular[i]) == capital)
            cases[count++] = irregular[i];
    return count;
}

/* A class for each byte in which the cases differ. A case of another length needs a wildcard. */
static void add_letter(struct buf *out, ucs4_t letter, int length)
{
    char bytes[MAX_CHARACTER][MAX_CASES + 1] = {{0}};
    ucs4_t cases[MAX_CASES];
    size_t count = cases_of(letter, cases);
    bool uneven = false;

    for (size_t i = 0; i < count; i++) {
        uint8_t coded[MAX_CHARACTER];
        int size = u8_uctomb(coded, cases[i], MAX_CHARACTER);
        uneven |= size != length;
        for (int j = 0; j < size; j++)
            if (!strchr(bytes[j], coded[j]))
                bytes[j][strlen(bytes[j])] = (char)coded[j];
    }
    for (int j = 0; j < (uneven ? 2 : length); j++)
        buf_format(out, bytes[j][1] ? "[%s]" : "%s", bytes[j]);
    if (uneven)
        buf_add_byte(out, '*');
}

static int other_case(int letter)
{
    return islower(letter) ? toupper(letter) : tolower(letter);
}

static void add_class(struct buf *out, const char *start, const char *end)
{
    buf_add(out, start, (size_t)(end - start));
    for (const char *at = start + 1; at < end; at++)
        if (isalpha((uint8_t)*at) || (*at == '-' && isalpha((uint8_t)at[1])))
            buf_add_byte(out, (uint8_t)other_case((uint8_t)*at));
    buf_add_byte(out, ']');
}

/* With `wide`, that "?" (counted from 1) is the first to match a character of several bytes.
 * Returns how many there are. */
static size_t add_any_case(struct buf *out, const char *pattern, size_t wide)
{
    size_t questions = 0;

    for (const char *at = pattern; *at;) {
        const char *end = *at == '[' ? strchr(at, ']') : NULL;
        ucs4_t letter;
        int length = u8_strmbtouc(&letter, (const uint8_t *)at);
        if (end) {
            add_class(out, at, end);
            length = (int)(end + 1 - at);
        } else if (length > 1) {
            add_letter(out, letter, length);
        } else if (isalpha((uint8_t)*at)) {
            buf_format(out, "[%c%c]", *at, other_case(*at));
        } else if (*at == '?') {
            questions++;
            buf_add_text(out, !wide || questions < wide ? "?"
                              : questions > wide        ? "?*"
                                                        : "[! -~]*");
        } else {
            length = *at == '\\' && at[1] ? 2 : 1;
            buf_add(out, at, (size_t)length);
        }
        at += length;
    }
    return questions;
}

void glob_add_spellings(struct list *patterns, const char *pattern)
{
    for (size_t wide = 0, questions = 0; wide <= questions; wide++) {
        AUTO_BUF struct buf out = BUF(MIB);
        questions = add_any_case(&out, pattern, wide);
        list_add(patterns, buf_text(&out));
    }
    /* The plain one finds what a link leads to, and as the last it is the one that refusals name.
     */
    list_add(patterns, pattern);
}
