#include "broker/workers/conversation/span.h"

#include <strings.h>

enum {
    ESCAPE = 6 /* the length of \uXXXX */
};

static bool is_one_of(char character, const char *set)
{
    return character && strchr(set, character);
}

static void drop(struct span *span, size_t count)
{
    span->start += count;
    span->length -= count;
}

static void skip(struct span *span, const char *set)
{
    while (span->length && is_one_of(*span->start, set))
        drop(span, 1);
}

struct span span_trim(struct span span)
{
    skip(&span, " \t\r\n");
    while (span.length && is_one_of(span.start[span.length - 1], " \t\r\n"))
        span.length--;
    return span;
}

bool span_is(struct span span, const char *text)
{
    return span.length == strlen(text) && memcmp(span.start, text, span.length) == 0;
}

bool span_enter(struct span *span, char bracket)
{
    struct span inner = span_trim(*span);

    if (!inner.length || *inner.start != bracket)
        return false;
    drop(&inner, 1);
    *span = inner;
    return true;
}

/* The quote that closes the one at `at`, or NULL. */
static const char *closing_quote(const char *at, const char *end)
{
    while ((at = memchr(at + 1, '"', (size_t)(end - at - 1)))) {
        const char *before = at - 1;
        while (*before == '\\')
            before--;
        if ((at - before) % 2)
            break;
    }
    return at;
}

bool span_next(struct span *rest, struct span *value)
{
    size_t depth = 0;

    skip(rest, " \t\r\n,:");
    for (const char *at = rest->start, *end = at + rest->length; at && at < end;) {
        bool closes = *at == '}' || *at == ']';
        if (!depth && (closes || *at == ',' || *at == ':')) {
            *value = span_trim((struct span){rest->start, (size_t)(at - rest->start)});
            drop(rest, value->length);
            return value->length > 0;
        }
        depth += *at == '{' || *at == '[';
        depth -= closes;
        if (*at != '"' || (at = closing_quote(at, end)))
            at++;
    }
    return false;
}

/* `digits` are those that may follow \ud in this half of a pair. */
static bool is_surrogate(const char *at, const char *end, const char *digits)
{
    return end - at >= ESCAPE && strncasecmp(at, "\\ud", 3) == 0 && is_one_of(at[3], digits);
}

static void mend_surrogates(char *at, const char *end)
{
    for (; at < end; at++) {
        if (is_surrogate(at, end, "89abAB") && is_surrogate(at + ESCAPE, end, "cdefCDEF"))
            at += 2 * ESCAPE - 1;
        else if (is_surrogate(at, end, "89abcdefABCDEF"))
            memcpy(at, (char[]){'\\', 'u', 'f', 'f', 'f', 'd'}, ESCAPE);
        else if (*at == '\\')
            at++;
    }
}

json_t *span_parse(struct span span)
{
    json_t *value = api_parse(span.start, span.length, JSON_DECODE_ANY);

    if (value)
        return value;
    AUTO_FREE char *copy = memcpy(xcalloc(span.length + 2, 1), span.start, span.length);
    mend_surrogates(copy, copy + span.length);
    value = api_parse(copy, span.length, JSON_DECODE_ANY);
    return value ? value : api_parse(copy, span.length, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL);
}
