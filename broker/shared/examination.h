/* What the content worker and portero-extract have in common: which format a document claims to
 * have, and how far it could be examined. Only marks are looked for here; nothing is parsed. */
#pragma once

#include "broker/shared/worker.h"

enum {
    DOCUMENT_MAX_SIZE = 16 * 1024 * 1024,
    PAGE_DOCUMENT_SIZE = 8 * 1024 * 1024, /* less, as the proxy may hold many at once */
    INPUT_MAX_SIZE = 16 * 1024 * 1024,    /* of the agent's stdin, this much is a source */
    DOCUMENT_HEAD = 4096,                 /* these bytes tell its format */
    MAX_CHARSET = 40,
    EXTRACT_PROGRAM_FD = 5, /* of the content worker, at its start */
};

enum examination {
    EXAMINED,
    NOT_EXAMINED_ENCRYPTED,
    NOT_EXAMINED_IMAGE_ONLY,
    NOT_EXAMINED_TOO_LARGE,
    NOT_EXAMINED_DAMAGED,
    NOT_EXAMINED_TIMED_OUT,
    NOT_EXAMINED_UNKNOWN_BINARY,
    NOT_EXAMINED_UNKNOWN_CHARSET,
    EXAMINATION_COUNT,
};

static inline const char *examination_name(enum examination status)
{
    static const char *const names[EXAMINATION_COUNT] = {
        "examined", "encrypted", "image only",     "too large",
        "damaged",  "timed out", "unknown binary", "unknown charset",
    };
    return names[status];
}

/* In extracted text, what the document's reader would not see stands as ⟦HOW: text⟧. */
#define VEIL_OPEN "⟦"
#define VEIL_CLOSE "⟧"

enum veil {
    VEIL_NONE,
    VEIL_PROPERTY, /* a title, an image's description, a formula */
    VEIL_COMMENT,
    VEIL_HIDDEN,
    VEIL_TINY,
    VEIL_WHITE,
    VEIL_COUNT,
};

const char *veil_label(enum veil veil); /* the opening mark, "⟦white: " */

enum format {
    FORMAT_TEXT,
    FORMAT_MAIL,
    FORMAT_PDF,
    FORMAT_OFFICE,   /* a ZIP file of Office Open XML or OpenDocument */
    FORMAT_COMPOUND, /* older Office files, and the newer ones under a password */
    FORMAT_IMAGE,
    FORMAT_BINARY,
};

enum format format_of(const void *head, size_t length);

/* A few control bytes do not make a text binary, or adding one would hide it. */
bool looks_like_text(const void *head, size_t length);

/* Whether it must be examined whole: PDF and ZIP have their index at the end. */
bool is_document(const void *head, size_t length);

/* How much of a page the proxy passes on. Of binary content, only enough to tell what it is. */
static inline size_t page_limit(const void *head, size_t length)
{
    return is_document(head, length)                ? PAGE_DOCUMENT_SIZE
           : format_of(head, length) == FORMAT_TEXT ? SOURCE_MAX_SIZE
                                                    : DOCUMENT_HEAD;
}

/* Why a compound file, an image or other binary content is not examined. */
enum examination examination_of_binary(enum format format, const void *bytes, size_t length);

/* The charset that a byte order mark, else the media type, else an XML declaration or a <meta>
 * declares. False if there is none, or the text reads the same without it. */
bool charset_of(const char *media_type, const void *bytes, size_t length,
                char charset[MAX_CHARSET + 1]);
