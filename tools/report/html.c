/* Recorded text goes only between tags, and never into an attribute, a comment or a style. */
#include "tools/report/html.h"

#include <inttypes.h>
#include <time.h>

#include "proto/format.h"
#include "proto/text.h"

enum {
    OPEN_ROWS = 40,
    MAX_ROWS = 5000,
};

static void add_text(struct buf *out, ProtobufCBinaryData text, size_t most, bool has_lines)
{
    AUTO_BUF struct buf shown = BUF(SIZE_MAX);
    size_t length = text.len < most ? text.len : most;

    while (length < text.len && length + 3 > most && (text.data[length] & 0xc0) == 0x80)
        length--;
    (has_lines ? text_escape_lines : text_escape)(&shown, text.data, length);
    for (const char *rest = buf_text(&shown); *rest;) {
        size_t plain = strcspn(rest, "&<>\"'");
        buf_add(out, rest, plain);
        rest += plain;
        if (*rest)
            buf_format(out, "&#%d;", *rest++);
    }
    out->failed |= shown.failed;
    if (length < text.len) {
        buf_add_text(out, " <small>… and ");
        html_count(out, text.len - length, "more byte", "more bytes");
        buf_add_text(out, "</small>");
    }
}

void html_code(struct buf *out, ProtobufCBinaryData text)
{
    buf_add_text(out, "<code>");
    add_text(out, text, HTML_LINE, false);
    buf_add_text(out, "</code>");
}

void html_quote(struct buf *out, ProtobufCBinaryData text)
{
    buf_add_text(out, "<blockquote>");
    add_text(out, text, HTML_PASSAGE, true);
    buf_add_text(out, "</blockquote>\n");
}

void html_line(struct buf *out, ProtobufCBinaryData text)
{
    add_text(out, text, HTML_LINE, false);
    buf_add_byte(out, '\n');
}

void html_hash(struct buf *out, ProtobufCBinaryData hash)
{
    if (!hash.len)
        return;
    buf_add_text(out, "<code class=hash>");
    text_hex(out, hash.data, hash.len < 64 ? hash.len : 64);
    buf_add_text(out, "</code>");
}

void html_time(struct buf *out, int64_t nanoseconds)
{
    time_t seconds = nanoseconds / 1000000000;
    char text[32] = "";

    strftime(text, sizeof(text), "%F %T", gmtime_r(&seconds, &(struct tm){0}));
    buf_format(out, "<time>%s</time>", text);
}

void html_number(struct buf *out, uint64_t number)
{
    if (number >= 1000)
        html_number(out, number / 1000);
    buf_format(out, number >= 1000 ? ",%03" PRIu64 : "%" PRIu64, number % 1000);
}

void html_count(struct buf *out, uint64_t number, const char *one, const char *many)
{
    html_number(out, number);
    buf_format(out, " %s", number == 1 ? one : many);
}

bool table_row(struct table *table)
{
    uint64_t row = table->rows++;

    if (row >= MAX_ROWS)
        return false;
    if (row == OPEN_ROWS)
        buf_add_text(table->out, "</table>\n<details><summary>The other rows</summary>");
    if (row == 0 || row == OPEN_ROWS)
        buf_format(table->out, "<table><thead><tr>%s</thead>", table->headings);
    buf_add_text(table->out, "\n<tr>");
    return true;
}

void table_end(struct table *table, const char *if_empty)
{
    struct buf *out = table->out;

    if (!table->rows && if_empty)
        buf_format(out, "<p class=note>%s</p>\n", if_empty);
    if (table->rows)
        buf_add_text(out, "</table>\n");
    if (table->rows <= OPEN_ROWS)
        return;
    buf_add_text(out, "</details><p class=note>");
    html_number(out, table->rows);
    buf_format(out, " rows in all, of which the first %d are open%s.</p>\n", OPEN_ROWS,
               table->rows > MAX_ROWS ? " and the first 5,000 are on this page; <kbd>portero "
                                        "log</kbd> has the rest"
                                      : "");
}
