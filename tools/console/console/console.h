/* portero-console: the only code that reads HTTP. One request on each connection. */
#pragma once

#include <llhttp.h>
#include <sys/queue.h>

#include "proto/channel.h"
#include "tools/console/serve.h"

enum request_header {
    HEADER_HOST,
    HEADER_ORIGIN,
    HEADER_AUTHORIZATION,
    HEADER_EXPECT,
    HEADER_COUNT,
};

/* A request, as far as it has been read. */
struct http_request {
    llhttp_t parser;
    const char *method;
    struct buf target, body;
    char *headers[HEADER_COUNT]; /* NULL if absent */
    struct buf name, value;      /* the header being read */
    size_t head_size;
    bool line_ended, head_done, complete;
    enum status problem; /* 0, or why it cannot be served; `why` has the words */
    const char *why;
};

void http_request_init(struct http_request *request);
void http_request_feed(struct http_request *request, const char *bytes, size_t length);
void http_request_free(struct http_request *request);

/* What to do about a whole request: send `query` if its kind is set, else answer at once. */
struct routed {
    enum status status;
    const char *media_type, *allow;
    bool is_download;
    struct buf body;
    Portero__ConsoleQuery query; /* its token and body are the request's */
};

/* `hosts` are the values of Host that name this server; NULL ends them. Pure. */
void route_request(const struct http_request *request, char *const *hosts, struct routed *routed);
void routed_free(struct routed *routed);

struct asset {
    const char *path, *media_type, *start, *end;
};

const struct asset *asset_find(const char *path);

/* Serves SERVE_LISTENER_FD on the loop, until portero-serve leaves. */
void connections_start(struct event_base *base, char *const *hosts);
