#include "broker/workers/mail/message.h"

#include <sodium.h>
#include <time.h>

enum {
    LINE_WIDTH = 76,
    MAX_PLAIN_LINE = 900,
    WORD_BYTES = 39, /* an encoded word then fits on a line beside "Subject: " */
};

static bool is_printable(uint8_t byte)
{
    return byte >= ' ' && byte <= '~';
}

/* Whether a reader's mail program would show it as it stands. */
static bool is_plain_subject(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!is_printable((uint8_t)text[i]))
            return false;
    return length <= MAX_PLAIN_LINE && !memmem(text, length, "=?", 2) &&
           (!length || (text[0] != ' ' && text[length - 1] != ' '));
}

/* RFC 2047 words, split between characters. */
static void add_subject(struct buf *out, const char *text, const char *newline)
{
    size_t length = strlen(text);
    char word[sodium_base64_ENCODED_LEN(WORD_BYTES, sodium_base64_VARIANT_ORIGINAL)];

    if (is_plain_subject(text, length)) {
        buf_add(out, text, length);
        return;
    }
    for (size_t at = 0, size; at < length; at += size) {
        size = length - at < WORD_BYTES ? length - at : WORD_BYTES;
        while (at + size < length && (text[at + size] & 0xc0) == 0x80)
            size--;
        sodium_bin2base64(word, sizeof(word), (const uint8_t *)text + at, size,
                          sodium_base64_VARIANT_ORIGINAL);
        buf_format(out, "%s%s=?UTF-8?B?%s?=", at ? newline : "", at ? " " : "", word);
    }
}

/* No setlocale() is ever called, so the names are English. */
static void add_date(struct buf *out, int64_t nanoseconds, const char *newline)
{
    time_t seconds = nanoseconds / 1000000000;
    struct tm parts = {0};
    char text[64] = "";

    gmtime_r(&seconds, &parts);
    strftime(text, sizeof(text), "%a, %d %b %Y %H:%M:%S +0000", &parts);
    buf_format(out, "Date: %s%s", text, newline);
}

/* The line at *at, without its LF or CRLF. Moves *at on to the next. */
static size_t take_line(const Portero__Mail *mail, size_t *at)
{
    const uint8_t *line = mail->body.data + *at;
    const uint8_t *end = memchr(line, '\n', mail->body.len - *at);
    size_t length = end ? (size_t)(end - line) : mail->body.len - *at;

    *at += length + (end != NULL);
    return length - (end && length && end[-1] == '\r');
}

static bool is_plain_body(const Portero__Mail *mail)
{
    for (size_t at = 0; at < mail->body.len;) {
        const uint8_t *line = mail->body.data + at;
        size_t length = take_line(mail, &at);
        if (length > MAX_PLAIN_LINE || line[0] == '.')
            return false;
        for (size_t i = 0; i < length; i++)
            if (!is_printable(line[i]) && line[i] != '\t')
                return false;
    }
    return true;
}

static void add_quoted_printable(struct buf *out, const uint8_t *line, size_t length,
                                 const char *newline)
{
    for (size_t i = 0, column = 0; i < length; i++) {
        if (column + 3 >= LINE_WIDTH) {
            buf_format(out, "=%s", newline);
            column = 0;
        }
        bool literal = is_printable(line[i]) && line[i] != '=' && (line[i] != '.' || column) &&
                       (line[i] != ' ' || i + 1 < length);
        if (literal)
            buf_add_byte(out, line[i]);
        else
            buf_format(out, "=%02X", line[i]);
        column += literal ? 1 : 3;
    }
}

void message_write(const Portero__Mail *mail, const char *newline, struct buf *out)
{
    bool plain = is_plain_body(mail);

    add_date(out, mail->time_ns, newline);
    buf_format(out, "From: %s%s", mail->from, newline);
    for (size_t i = 0; i < mail->n_to; i++)
        buf_format(out, "%s %s%s%s", i ? "" : "To:", mail->to[i], i + 1 < mail->n_to ? "," : "",
                   newline);
    buf_add_text(out, "Subject: ");
    add_subject(out, mail->subject, newline);
    buf_format(out, "%sMessage-ID: <%s%s>%s", newline, mail->id, strchr(mail->from, '@'), newline);
    buf_format(out, "MIME-Version: 1.0%sContent-Type: text/plain; charset=utf-8%s", newline,
               newline);
    buf_format(out, "Content-Transfer-Encoding: %s%s%s", plain ? "7bit" : "quoted-printable",
               newline, newline);

    for (size_t at = 0; at < mail->body.len;) {
        const uint8_t *line = mail->body.data + at;
        size_t length = take_line(mail, &at);
        if (plain)
            buf_add(out, line, length);
        else
            add_quoted_printable(out, line, length, newline);
        buf_add_text(out, newline);
    }
}
