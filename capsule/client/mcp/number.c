/* The text is anyone's and need not be JSON. Wrapping never makes JSON of what was not. */
#include "capsule/client/mcp/number.h"

#include <sodium.h>

#define OPENING "\"\\u0000"

enum {
    MARK_SIZE = 16,
    EXACT_DIGITS = 18, /* any integer of this many fits an int64 */
};

static const char *mark(void)
{
    static char text[MARK_SIZE + 1];
    uint8_t bytes[MARK_SIZE / 2];

    if (!*text) {
        randombytes_buf(bytes, sizeof(bytes));
        sodium_bin2hex(text, sizeof(text), bytes, sizeof(bytes));
    }
    return text;
}

static bool is_among(const char *at, const char *end, const char *characters)
{
    return at < end && *at && strchr(characters, *at);
}

static const char *skip_all(const char *at, const char *end, const char *characters)
{
    while (is_among(at, end, characters))
        at++;
    return at;
}

/* Past one digit or more; NULL if there is none. */
static const char *skip_digits(const char *at, const char *end)
{
    const char *after = skip_all(at, end, "0123456789");
    return after > at ? after : NULL;
}

/* Whether all of it is a number by RFC 8259, and one that Jansson might write differently. */
static bool needs_wrapping(const char *start, const char *end)
{
    const char *digits = start + (*start == '-'), *at = skip_digits(digits, end);

    if (!at || (*digits == '0' && at > digits + 1))
        return false;
    if (at == end)
        return at - digits > EXACT_DIGITS || (*digits == '0' && digits > start);
    if (*at == '.')
        at = skip_digits(at + 1, end);
    if (at && is_among(at, end, "eE"))
        at = skip_digits(at + 1 + is_among(at + 1, end, "+-"), end);
    return at == end;
}

static const char *skip_string(const char *at, const char *end)
{
    for (at++; at < end && *at != '"'; at++)
        at += *at == '\\' && at + 1 < end;
    return at < end ? at + 1 : end;
}

void numbers_wrap(struct buf *out, const char *text, size_t length)
{
    const char *end = text + length, *copied = text;

    for (const char *at = text, *next; at < end; at = next) {
        if (*at != '-' && (*at < '0' || *at > '9')) {
            next = *at == '"' ? skip_string(at, end) : at + 1;
            continue;
        }
        next = skip_all(at, end, "0123456789+-.eE");
        /* As a string it would pass for a key. */
        if (!needs_wrapping(at, next) || is_among(skip_all(next, end, " \t\r\n"), end, ":"))
            continue;
        buf_add(out, copied, (size_t)(at - copied));
        buf_format(out, OPENING "%s%.*s\"", mark(), (int)(next - at), at);
        copied = next;
    }
    buf_add(out, copied, (size_t)(end - copied));
}

void numbers_unwrap(char *text)
{
    const char *end = text + strlen(text);
    char *out = text;

    for (const char *at = text, *next; at < end; at = next) {
        next = *at == '"' ? skip_string(at, end) : at + 1;
        bool wrapped = starts_with(at, OPENING) && starts_with(at + strlen(OPENING), mark());
        const char *from = wrapped ? at + strlen(OPENING) + MARK_SIZE : at;
        size_t kept = (size_t)(next - from) - wrapped;

        memmove(out, from, kept);
        out += kept;
    }
    *out = '\0';
}

static const char *wrapped_digits(const json_t *value)
{
    const char *text = json_string_value(value);

    return json_string_length(value) > 1 + MARK_SIZE && !*text && starts_with(text + 1, mark())
               ? text + 1 + MARK_SIZE
               : NULL;
}

bool rpc_is_number(const json_t *value)
{
    return json_is_number(value) || wrapped_digits(value);
}

bool rpc_is_string(const json_t *value)
{
    return json_is_string(value) && !wrapped_digits(value);
}

double rpc_number(const json_t *value)
{
    const char *digits = wrapped_digits(value);
    return digits ? strtod(digits, NULL) : json_number_value(value);
}
