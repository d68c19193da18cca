/* Reading one request with llhttp. Every byte here comes from anyone who can reach the port. */
#include <strings.h>

#include "tools/console/console/console.h"

static const char too_large[] = "the body is over the limit of 2 MiB";

static int refuse(struct visit *visit, enum status status, const char *why)
{
    if (!visit->problem) {
        visit->problem = status;
        visit->why = why;
    }
    return -1;
}

static int on_url(llhttp_t *parser, const char *bytes, size_t length)
{
    struct visit *visit = parser->data;
    return buf_add(&visit->target, bytes, length) ? 0 : -1;
}

static int on_name(llhttp_t *parser, const char *bytes, size_t length)
{
    struct visit *visit = parser->data;
    return buf_add(&visit->name, bytes, length) ? 0 : -1;
}

static int on_value(llhttp_t *parser, const char *bytes, size_t length)
{
    struct visit *visit = parser->data;
    return buf_add(&visit->value, bytes, length) ? 0 : -1;
}

static int on_header(llhttp_t *parser)
{
    static const char *const names[VISIT_HEADER_COUNT] = {
        [VISIT_HOST] = "host",
        [VISIT_ORIGIN] = "origin",
        [VISIT_AUTHORIZATION] = "authorization",
        [VISIT_EXPECT] = "expect",
    };
    struct visit *visit = parser->data;
    struct buf *value = &visit->value;

    while (value->length && strchr(" \t", value->data[value->length - 1]))
        buf_truncate(value, value->length - 1);
    for (size_t i = 0; i < COUNT(names) && !visit->head_done; i++) {
        if (strcasecmp(buf_text(&visit->name), names[i]) != 0)
            continue;
        if (visit->headers[i])
            return refuse(visit, STATUS_BAD_REQUEST, "a header that must be single is repeated");
        visit->headers[i] = xstrdup(buf_text(value));
    }
    buf_truncate(&visit->name, 0);
    buf_truncate(value, 0);
    return 0;
}

static int on_head(llhttp_t *parser)
{
    struct visit *visit = parser->data;

    visit->head_done = true;
    visit->method = llhttp_method_name((llhttp_method_t)parser->method);
    if (parser->content_length > SERVE_MAX_BODY)
        return refuse(visit, STATUS_BODY_TOO_LARGE, too_large);
    return 0;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t length)
{
    struct visit *visit = parser->data;
    return buf_add(&visit->body, bytes, length) ? 0
                                                : refuse(visit, STATUS_BODY_TOO_LARGE, too_large);
}

static int on_complete(llhttp_t *parser)
{
    struct visit *visit = parser->data;
    visit->complete = true;
    return HPE_PAUSED;
}

void visit_init(struct visit *visit)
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

    *visit = (struct visit){
        .method = "",
        .target = BUF(SERVE_MAX_HEAD),
        .name = BUF(SERVE_MAX_HEAD),
        .value = BUF(SERVE_MAX_HEAD),
        .body = BUF(SERVE_MAX_BODY),
    };
    llhttp_init(&visit->parser, HTTP_REQUEST, &settings);
    visit->parser.data = visit;
}

static void parse(struct visit *visit, const char *bytes, size_t length)
{
    if (llhttp_execute(&visit->parser, bytes, length) != HPE_OK && !visit->complete)
        refuse(visit, STATUS_BAD_REQUEST, "this is not a well-formed HTTP/1.1 request");
}

void visit_feed(struct visit *visit, const char *bytes, size_t length)
{
    /* The head goes in byte by byte, to count it exactly, and to see a folded line, which this
     * version of llhttp would accept. */
    for (; length && !visit->head_done && !visit->problem; bytes++, length--) {
        if (++visit->head_size > SERVE_MAX_HEAD)
            refuse(visit, STATUS_HEAD_TOO_LARGE, "the headers are over the limit of 32 KiB");
        else if (visit->line_ended && (*bytes == ' ' || *bytes == '\t'))
            refuse(visit, STATUS_BAD_REQUEST, "folded headers are not accepted");
        else
            parse(visit, bytes, 1);
        visit->line_ended = *bytes == '\n';
    }
    if (length && !visit->problem && !visit->complete)
        parse(visit, bytes, length);
}

void visit_free(struct visit *visit)
{
    for (size_t i = 0; i < VISIT_HEADER_COUNT; i++) {
        if (visit->headers[i])
            explicit_bzero(visit->headers[i], strlen(visit->headers[i]));
        free(take_pointer(&visit->headers[i]));
    }
    buf_free(&visit->target);
    buf_free(&visit->body);
    buf_free(&visit->name);
    buf_free(&visit->value);
}
