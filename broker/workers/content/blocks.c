/* Runs of base64 and of hexadecimal digits. One is decoded only if it turns out to be text, so
 * hashes, images and long identifiers stay as they are. */
#include "broker/workers/content/decode.h"

#include <sys/param.h>

#include "proto/text.h"

enum {
    MIN_BASE64 = 16,
    MIN_HEX = 24,
    MIN_WRAPPED_LINE = 40,
    HEADER_REACH = 400,
};

static bool is_text(const struct buf *bytes)
{
    size_t odd = 0, letters = 0;

    for (size_t at = 0, size; at < bytes->length; at += size ? size : 1) {
        uint32_t character = 0;
        size = utf8_decode(bytes->data + at, bytes->length - at, &character);
        odd += !size || (character < ' ' && !is_blank(character));
        letters += is_alphanumeric(character) || character == ' ' || size > 2 ? size : 0;
    }
    return odd * 20 < bytes->length - MIN(bytes->length, 12) + 1 &&
           letters * 3 >= bytes->length * 2;
}

static int base64_value(uint8_t c)
{
    if (is_letter(c))
        return c >= 'a' ? c - 'a' + 26 : c - 'A';
    if (is_digit(c))
        return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

static size_t base64_line_end(const uint8_t *text, size_t at)
{
    while (is_alphanumeric(text[at]) || text[at] == '+' || text[at] == '/' || text[at] == '-' ||
           text[at] == '_')
        at++;
    return at;
}

/* A block goes on in the next line if this one is full and that one holds nothing else. */
static size_t base64_end(const uint8_t *text, size_t at)
{
    for (size_t width = 0;;) {
        size_t end = base64_line_end(text, at), next = end + (text[end] == '\r');
        if (end - at < MAX(width, MIN_WRAPPED_LINE) || text[next] != '\n')
            return end;
        width = end - at;
        at = next + 1 + strspn((const char *)text + next + 1, " \t");
        size_t next_end = base64_line_end(text, at);
        if (next_end == at || (text[next_end] && !is_one_of(text[next_end], "=\r\n\"<")))
            return end;
    }
}

/* Decodes the next four digits before `to` and moves past them. Returns the number of bytes. */
static size_t base64_group(const uint8_t *text, size_t *at, size_t to, uint8_t bytes[3])
{
    uint32_t bits = 0;
    size_t digits = 0;

    for (; *at < to && digits < 4; ++*at)
        if (base64_value(text[*at]) >= 0)
            bits |= (uint32_t)base64_value(text[*at]) << (18 - 6 * digits++);
    for (size_t i = 0; i < 3; i++)
        bytes[i] = (uint8_t)(bits >> (16 - 8 * i));
    return digits ? digits - 1 : 0;
}

static bool base64_is_text(const uint8_t *text, size_t from, size_t to)
{
    AUTO_BUF struct buf sample = BUF(KIB);
    uint8_t bytes[3];

    while (from < to && !sample.failed)
        buf_add(&sample, bytes, base64_group(text, &from, to, bytes));
    return is_text(&sample);
}

static bool follows_mime_header(const uint8_t *text, size_t at)
{
    size_t reach = MIN(at, HEADER_REACH);
    return memmem(text + at - reach, reach, "ncoding: base64", 15) != NULL;
}

void decode_base64(struct rewrite *rewrite)
{
    const uint8_t *text = rewrite->text;

    for (size_t at = 0, end; at < rewrite->length; at = end + 1) {
        end = base64_line_end(text, at);
        if (end - at < MIN_BASE64)
            continue;
        end = base64_end(text, at);
        if (!base64_is_text(text, at, end))
            continue;
        enum hiding hiding = follows_mime_header(text, at) ? HIDDEN_MIME : HIDDEN_BASE64;
        for (int padding = 0; padding < 2 && text[end] == '='; padding++)
            end++;
        while (at < end) {
            uint8_t bytes[3];
            size_t from = at, count = base64_group(text, &at, end, bytes);
            rewrite_put(rewrite, from, at, bytes, count, hiding);
        }
    }
}

void decode_hex(struct rewrite *rewrite)
{
    const uint8_t *text = rewrite->text;

    for (size_t at = 0, end; at < rewrite->length; at = end + 1) {
        for (end = at; is_hex_digit(text[end]) && is_hex_digit(text[end + 1]);)
            end += 2;
        if (end - at < MIN_HEX)
            continue;
        AUTO_BUF struct buf bytes = BUF(end - at);
        for (size_t i = at; i < end; i += 2)
            buf_add_byte(&bytes, (uint8_t)decode_hex_digits(text + i, 2));
        if (!is_text(&bytes) || !memchr(bytes.data, ' ', bytes.length))
            continue;
        for (size_t i = 0; i < bytes.length; i++)
            rewrite_put(rewrite, at + 2 * i, at + 2 * i + 2, bytes.data + i, 1, HIDDEN_HEX);
    }
}
