/* What the programs behind `portero serve` share. docs/console.md says which of them trusts what.
 */
#pragma once

#include "proto/json.h"
#include "proto/serve.pb-c.h"

#define ASKS(name) PORTERO__CONSOLE_QUERY__KIND__##name

enum {
    SERVE_PEER_FD = 3,     /* a child's socket to portero-serve */
    SERVE_LISTENER_FD = 4, /* portero-console alone */
    SERVE_MAX_BODY = 2 * 1024 * 1024,
    SERVE_MAX_HEAD = 32 * 1024,
    SERVE_MAX_QUERY = SERVE_MAX_BODY + 2 * SERVE_MAX_HEAD,
    SERVE_MAX_ANSWER = 64 * 1024 * 1024,
    SERVE_MAX_INSPECTION = 128 * 1024 * 1024,
};

enum status {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_NO_TOKEN = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_TOO_SLOW = 408,
    STATUS_CONFLICT = 409,
    STATUS_BODY_TOO_LARGE = 413,
    STATUS_HEAD_TOO_LARGE = 431,
    STATUS_FAULT = 500,
    STATUS_UNAVAILABLE = 503,
};

/* Replaces what `json` holds with {"error": TEXT}, and returns `status`. */
enum status answer_error(struct buf *json, enum status status, const char *format, ...)
    PRINTF(3, 4);

/* Sends a finished answer on a blocking socket; one that outgrew its buffer becomes an error. */
void answer_send(int socket, enum status status, struct buf *json, bool is_download);

/* Parses a request's body, which must be an object. NULL after an error that gives the place. */
struct json_t *answer_parse_body(struct buf *json, const void *body, size_t length);
