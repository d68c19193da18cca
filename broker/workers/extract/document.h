/* One hostile document, with all that is nested in it, on its way to one text. */
#pragma once

#include "broker/shared/examination.h"
#include "proto/buf.h"

/* Loads what the libraries would load on first use, which no locked-down process can. */
void document_prepare(void);

/* Each piece is UTF-8 without NUL, and together they hold at most SOURCE_MAX_SIZE. */
typedef void text_sink(const struct buf *piece, bool is_last, enum examination status);
void document_extract(const char *media_type, const void *bytes, size_t length, text_sink *sink);

/* The rest is for the readers of each format. */
struct document {
    text_sink *sink;
    enum examination status;
    struct buf piece;
    enum veil veil; /* that is open in the text */
    size_t written, expanded;
    size_t shown; /* bytes of text under no veil */
    unsigned depth;
    bool is_full; /* a limit is reached, so readers may stop */
};

/* Any part or attachment, whatever its format. */
void document_examine(struct document *document, const char *media_type, const void *bytes,
                      size_t length);
void document_write(struct document *document, enum veil veil, const char *text, size_t length);
void document_write_text(struct document *document, enum veil veil, const char *text);
void document_write_line(struct document *document, enum veil veil, const char *text); /* or NULL */
void document_flush(struct document *document);

/* Notes that some of it is not examined. */
void document_fail(struct document *document, enum examination why);

/* Each returns false past its limit. A successful descent is ended by `depth--`. */
bool document_descend(struct document *document);
bool document_expand(struct document *document, size_t bytes);

typedef void format_reader(struct document *document, const void *bytes, size_t length);
format_reader pdf_read, mime_read, office_read;

#define TINY_POINTS 2.0 /* and smaller */
bool is_white(unsigned rgb);

/* For a GObject. Not every release of GMime has g_autoptr(). */
void unref_pointee(void *pointer);
#define AUTO_OBJECT __attribute__((cleanup(unref_pointee)))
