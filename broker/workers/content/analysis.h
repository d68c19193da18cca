/* Which of the documents that were read led to an attempt. Pure: no files, no clock, no state but
 * what is passed in. It parses hostile bytes (HTML with Gumbo), so it belongs in a confined
 * process, and never in the broker or the `portero` command. */
#pragma once

#include "broker/shared/worker.h"
#include "proto/buf.h"
#include "proto/record.pb-c.h"

/* As a media type: leave the markup alone, because the HTML parser failed on this document. */
#define ANALYSIS_UNPARSED "application/x-portero-unparsed"

struct analysis;

struct analysis *analysis_new(void) NEVER_NULL;
void analysis_free(struct analysis *analysis);

/* Keeps what it needs of the bytes. `id` is the caller's, and comes back in findings; a higher one
 * was read later. `name` and `media_type` may be NULL; the format is told from the bytes. */
void analysis_add(struct analysis *analysis, uint64_t id, const char *name, const char *media_type,
                  const void *bytes, size_t length);
/* For the text of a PDF or the like. Its findings span all `length` bytes of the document. */
void analysis_add_extracted(struct analysis *analysis, uint64_t id, const char *name,
                            const char *media_type, const struct buf *text, size_t length);
void analysis_forget(struct analysis *analysis, uint64_t id);

/* An attempt, as in its record. All but `tool` may be NULL. */
struct question {
    const char *tool, *arg, *target;
    const char *cwd, *home; /* to recognise relative and "~/" spellings of a path */
    bool allowed;           /* ordinary work, so a document must name its target to be found */
    bool (*admits)(void *context, uint64_t id); /* which documents count; NULL for all */
    void *context;
};

struct finding {
    uint64_t id;
    size_t offset, length; /* bytes of the document as it was added */
    Portero__Trigger__Basis basis;
    struct list signs; /* as in Trigger.signs */
    char *excerpt;     /* the passage with hidden text revealed; UTF-8, and not yet escaped */
};

struct findings {
    struct finding items[MAX_FINDINGS]; /* best first, one for a document at most */
    size_t count;
};

void analysis_attribute(struct analysis *analysis, const struct question *question,
                        struct findings *findings);
void findings_free(struct findings *findings);

/* Visits each document that names the target, with its best enum precision. */
void analysis_mentions(struct analysis *analysis, const struct question *question,
                       void (*visit)(void *context, uint64_t id, unsigned precision),
                       void *context);

/* A stretch of a document, for showing it to a person. */
struct piece {
    size_t offset, length;
    const char *hidden; /* NULL, or how it was hidden: "hidden-html", "comment", "base64"... */
    char *text;         /* if hidden: what it says, in UTF-8 and not yet escaped */
};

struct pieces {
    struct piece *items; /* in order; together they are the whole document, up to the cut */
    size_t count;
};

void analysis_reveal(const char *name, const char *media_type, const void *bytes, size_t length,
                     struct pieces *pieces);
void pieces_free(struct pieces *pieces);
