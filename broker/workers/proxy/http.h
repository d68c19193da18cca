/* One HTTP/1.1 message, read strictly. Nothing that was read is ever passed on as it came: the
 * proxy writes each message anew from these fields. Pure. */
#pragma once

#include <llhttp.h>

#include "proto/buf.h"

enum {
    HTTP_MAX_HEAD = 128 * 1024,
    HTTP_MAX_HEADERS = 256,
};

struct http_header {
    const char *name, *value;
};

enum http_framing {
    HTTP_NO_BODY,
    HTTP_LENGTH,
    HTTP_CHUNKED,
    HTTP_UNTIL_CLOSE,
};

typedef void http_sink(void *context, const void *bytes, size_t length); /* never empty */

struct http_message {
    const char *method, *target; /* of a request; also set, if it got that far, for a bad one */
    int status;
    const char *reason;
    bool old_version; /* HTTP/1.0 */
    bool keep_alive;
    struct http_header *headers;
    size_t header_count;
    enum http_framing framing;
    uint64_t length;

    bool has_head, complete;
    const char *problem; /* why it is malformed; then nothing more is read */

    llhttp_t parser;
    struct buf head; /* the strings above point into it */
    size_t scanned;
    bool never_has_body;
    http_sink *sink;
    void *context;
};

void http_expect_request(struct http_message *message);
/* `never_has_body`: it answers HEAD or CONNECT. */
void http_expect_reply(struct http_message *message, bool never_has_body);
void http_free(struct http_message *message); /* a zeroed one is fine */

/* Both take what they use off the front of `in`, and leave the next message there. */
void http_read_head(struct http_message *message, struct buf *in);
void http_read_body(struct http_message *message, struct buf *in, http_sink *sink, void *context);

/* Without regard to case, and with '_' for '-', which some servers take it for. */
bool http_name_is(const char *name, const char *wanted);
bool http_name_in(const char *name, const char *const *names, size_t count);
const char *http_header(const struct http_message *message, const char *name); /* the first */

/* Whether any header of this name has the token in its comma-separated list. */
bool http_lists(const struct http_message *message, const char *name, const char *token);

/* Whether Accept-Encoding names gzip, with a weight above 0. */
bool http_accepts_gzip(const struct http_message *request);

/* A header about this one connection or the message's framing, which is never passed on. */
bool http_is_per_hop(const struct http_message *message, const char *name);

void http_add_header(struct buf *out, const char *name, const char *value);
void http_add_chunk(struct buf *out, const void *bytes, size_t length); /* the last one is empty */
