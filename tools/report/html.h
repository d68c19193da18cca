/* Writing HTML in which recorded text stays text. Markup comes only from string constants. */
#pragma once

#include "proto/wire.h"

enum {
    HTML_LINE = 400,     /* bytes of a name that are shown */
    HTML_PASSAGE = 4000, /* and of a text */
};

/* Each cuts what is too long, and says so. Invisible characters become escapes such as \u202e. */
void html_code(struct buf *out, ProtobufCBinaryData text);  /* a name, on one line */
void html_quote(struct buf *out, ProtobufCBinaryData text); /* a block */
void html_line(struct buf *out, ProtobufCBinaryData text);  /* a line within <pre> */

void html_hash(struct buf *out, ProtobufCBinaryData hash);
void html_time(struct buf *out, int64_t nanoseconds);
void html_number(struct buf *out, uint64_t number); /* 20,000 */
/* "1 file", "2 files" */
void html_count(struct buf *out, uint64_t number, const char *one, const char *many);

/* A table whose first rows are open, whose next ones are folded, and whose rest is only counted. */
struct table {
    struct buf *out;
    const char *headings; /* markup */
    uint64_t rows;
};

/* Begins a row, in which the caller begins each cell with <td>. False if it is left out. */
bool table_row(struct table *table);
void table_end(struct table *table, const char *if_empty);
