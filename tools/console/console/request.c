/* Reading one request with llhttp. Every byte here comes from anyone who can reach the port. */
#include <strings.h>

#include "tools/console/console/console.h"

static const char too_large[] = "the body is over the limit of 2 MiB";

static int refuse(struct http_request *request, enum status status, const char *why)
{
    if (!request->problem) {
        request->problem = status;
        request->why = why;
    }
    return -1;
}

static int on_url(llhttp_t *parser, const char *bytes, size_t length)
{
    struct http_request *request = parser->data;
    return buf_add(&request->target, bytes, length) ? 0 : -1;
}

static int on_name(llhttp_t *parser, const char *bytes, size_t length)
{
    struct http_request *request = parser->data;
    return buf_add(&request->name, bytes, length) ? 0 : -1;
}

static int on_value(llhttp_t *parser, const char *bytes, size_t length)
{
    struct http_request *request = parser->data;
    return buf_add(&request->value, bytes, length) ? 0 : -1;
}

static int on_header(llhttp_t *parser)
{
    static const char *const names[HEADER_COUNT] = {
        [HEADER_HOST] = "host",
        [HEADER_ORIGIN] = "origin",
        [HEADER_AUTHORIZATION] = "authorization",
        [HEADER_EXPECT] = "expect",
    };
    struct http_request *request = parser->data;
    struct buf *value = &request->value;

    while (value->length && strchr(" \t", value->data[value->length - 1]))
        buf_truncate(value, value->length - 1);
    for (size_t i = 0; i < COUNT(names) && !request->head_done; i++) {
        if (strcasecmp(buf_text(&request->name), names[i]) != 0)
            continue;
        if (request->headers[i])
            return refuse(request, STATUS_BAD_REQUEST, "a header that must be single is repeated");
        request->headers[i] = xstrdup(buf_text(value));
    }
    buf_truncate(&request->name, 0);
    buf_truncate(value, 0);
    return 0;
}

static int on_head(llhttp_t *parser)
{
    struct http_request *request = parser->data;

    request->head_done = true;
    request->method = llhttp_method_name((llhttp_method_t)parser->method);
    if (parser->content_length > SERVE_MAX_BODY)
        return refuse(request, STATUS_BODY_TOO_LARGE, too_large);
    return 0;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t length)
{
    struct http_request *request = parser->data;
    return buf_add(&request->body, bytes, length)
               ? 0
               : refuse(request, STATUS_BODY_TOO_LARGE, too_large);
}

static int on_complete(llhttp_t *parser)
{
    struct http_request *request = parser->data;
    request->complete = true;
    return HPE_PAUSED;
}

void http_request_init(struct http_request *request)
{
    static const llhttp_settings_t settings = {
        .on_url = on_url,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_header_value_complete = on_header,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };

    *request = (struct http_request){
        .method = "",
        .target = BUF(SERVE_MAX_HEAD),
        .name = BUF(SERVE_MAX_HEAD),
        .value = BUF(SERVE_MAX_HEAD),
        .body = BUF(SERVE_MAX_BODY),
    };
    llhttp_init(&request->parser, HTTP_REQUEST, &settings);
    request->parser.data = request;
}

static void parse(struct http_request *request, const char *bytes, size_t length)
{
    if (llhttp_execute(&request->parser, bytes, length) != HPE_OK && !request->complete)
        refuse(request, STATUS_BAD_REQUEST, "this is not a well-formed HTTP/1.1 request");
}

void http_request_feed(struct http_request *request, const char *bytes, size_t length)
{
    /* The head goes in byte by byte, to count it exactly, and to see a folded line, which this
     * version of llhttp would accept. */
    for (; length && !request->head_done && !request->problem; bytes++, length--) {
        if (++request->head_size > SERVE_MAX_HEAD)
            refuse(request, STATUS_HEAD_TOO_LARGE, "the headers are over the limit of 32 KiB");
        else if (request->line_ended && (*bytes == ' ' || *bytes == '\t'))
            refuse(request, STATUS_BAD_REQUEST, "folded headers are not accepted");
        else
            parse(request, bytes, 1);
        request->line_ended = *bytes == '\n';
    }
    if (length && !request->problem && !request->complete)
        parse(request, bytes, length);
}

void http_request_free(struct http_request *request)
{
    for (size_t i = 0; i < HEADER_COUNT; i++) {
        if (request->headers[i])
            explicit_bzero(request->headers[i], strlen(request->headers[i]));
        free(take_pointer(&request->headers[i]));
    }
    buf_free(&request->target);
    buf_free(&request->body);
    buf_free(&request->name);
    buf_free(&request->value);
}
