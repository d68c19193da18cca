/* What a feed says of a record or a checkpoint, whatever its format. An agent must not be able to
 * hide an event by making it too long or too odd for a log platform, so every text is escaped to
 * plain UTF-8 and cut. */
#pragma once

#include "broker/query/owners.h"
#include "broker/query/proof.h"
#include "tools/record/common.h"

enum {
    SHORT_TEXT = 120,
    LONG_TEXT = 600,
    VERBATIM = 0, /* for a text of Portero's own, whose line feeds count */
};

/* Where events come from. */
struct event_source {
    struct reader *reader;
    const char *log_name; /* the store's origin */
    char host[256];
    struct owners owners;
};

enum severity {
    SEVERITY_ROUTINE,
    SEVERITY_REFUSAL, /* or a gap */
    SEVERITY_INJECTION,
};

struct event {
    const struct event_source *source;
    const Record *record;              /* NULL for a checkpoint */
    const struct store_status *status; /* for a checkpoint */
    const char *kind;
    enum severity severity;
    int64_t time_ns;
    uint64_t seq;
    struct hash hash; /* a record's leaf hash, or a checkpoint's root */
    char *uid;
    struct owner owner;
    struct buf leaf, message;
};

/* Both borrow what they are given. `tree` is what the status's checkpoint says. */
int event_of_record(struct event *event, struct event_source *source, const Record *record,
                    struct fault *fault);
void event_of_checkpoint(struct event *event, const struct event_source *source,
                         const struct store_status *status, struct checkpoint tree);
void event_release(struct event *event);
#define AUTO_EVENT __attribute__((cleanup(event_release)))

/* How a format writes the fields that its schema has no place for. */
struct field_writer {
    struct buf *out;
    void (*text)(struct buf *out, const char *name, ProtobufCBinaryData text, size_t most);
    void (*number)(struct buf *out, const char *name, int64_t number);
};

void event_write_fields(const struct event *event, const struct field_writer *writer);

/* A JSON string of about `most` bytes, with three dots if it was cut. */
void event_add_text(struct buf *out, const char *name, ProtobufCBinaryData text, size_t most);

/* The signed bytes in base64, or NULL if they take more than `room`. The caller frees it. */
char *event_leaf_text(const struct event *event, ssize_t room);

/* A format. `begin` and `end` go around the events of one write or POST, and may be NULL. */
struct event_format {
    const char *content_type;
    void (*begin)(struct buf *out, const struct event_source *source);
    void (*add)(struct buf *out, const struct event *event);
    void (*end)(struct buf *out);
};

extern const struct event_format ocsf_format, otlp_format;
