/* A head is collected whole and checked line by line before llhttp sees it, so that what llhttp
 * tolerates in one version or another (folded lines, bare line feeds) makes no difference. */
#include "broker/workers/proxy/http.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

/* The head is in one piece, and our own copy, so each part has a delimiter to overwrite. */
static const char *terminate(const char *at, size_t length)
{
    char *text = (char *)at;

    while (length && (text[length - 1] == ' ' || text[length - 1] == '\t'))
        length--;
    text[length] = 0;
    return text;
}

/* Where the parts end is noted apart, as llhttp still needs the delimiters. */
struct spans {
    struct span {
        const char *at;
        size_t length;
    } first_line, names[HTTP_MAX_HEADERS], values[HTTP_MAX_HEADERS];
    size_t count;
};

static struct spans *spans_of(llhttp_t *parser)
{
    struct http_message *message = parser->data;
    return message->has_head ? NULL : message->context; /* trailers are dropped */
}

static int on_first_line(llhttp_t *parser, const char *at, size_t length)
{
    spans_of(parser)->first_line = (struct span){at, length};
    return 0;
}

static int on_name(llhttp_t *parser, const char *at, size_t length)
{
    struct spans *spans = spans_of(parser);

    if (!spans)
        return 0;
    if (spans->count == HTTP_MAX_HEADERS) {
        ((struct http_message *)parser->data)->problem = "it has more than 256 headers";
        return -1;
    }
    spans->values[spans->count] = (struct span){0};
    spans->names[spans->count++] = (struct span){at, length};
    return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t length)
{
    struct spans *spans = spans_of(parser);

    if (spans && spans->count)
        spans->values[spans->count - 1] = (struct span){at, length};
    return 0;
}

static int on_head(llhttp_t *parser)
{
    struct http_message *message = parser->data;
    int status = parser->status_code;
    bool is_reply = parser->type == HTTP_RESPONSE;

    message->status = status;
    message->old_version = parser->http_minor == 0;
    if (is_reply && (message->never_has_body || status < 200 || status == 204 || status == 304))
        return 1;
    message->length = parser->content_length;
    if (parser->flags & F_CHUNKED)
        message->framing = HTTP_CHUNKED;
    else if (parser->flags & F_CONTENT_LENGTH)
        message->framing = message->length ? HTTP_LENGTH : HTTP_NO_BODY;
    else if (is_reply)
        message->framing = HTTP_UNTIL_CLOSE;
    return 0;
}

static int on_body(llhttp_t *parser, const char *at, size_t length)
{
    struct http_message *message = parser->data;

    if (length)
        message->sink(message->context, at, length);
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    ((struct http_message *)parser->data)->complete = true;
    return HPE_PAUSED;
}

static void expect(struct http_message *message, llhttp_type_t type)
{
    static const llhttp_settings_t settings = {
        .on_url = on_first_line,
        .on_status = on_first_line,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };

    http_free(message);
    llhttp_init(&message->parser, type, &settings);
    message->parser.data = message;
}

void http_expect_request(struct http_message *message)
{
    expect(message, HTTP_REQUEST);
}

void http_expect_reply(struct http_message *message, bool never_has_body)
{
    expect(message, HTTP_RESPONSE);
    message->never_has_body = never_has_body;
}

void http_free(struct http_message *message)
{
    free(message->head);
    free(message->headers);
    *message = (struct http_message){0};
}

/* Returns how many bytes belong to this message. */
static size_t execute(struct http_message *message, const char *bytes, size_t length)
{
    llhttp_errno_t result = llhttp_execute(&message->parser, bytes, length);

    if (result == HPE_PAUSED)
        return (size_t)(llhttp_get_error_pos(&message->parser) - bytes);
    if (result != HPE_OK && !message->problem)
        message->problem = llhttp_get_error_reason(&message->parser);
    if (result != HPE_OK && !message->problem)
        message->problem = "it is not HTTP";
    return length;
}

/* The length of the head, or of the part before a flaw; 0 while it is incomplete. */
static size_t find_head(struct http_message *message, const struct buf *in)
{
    for (size_t at = message->scanned; at < in->length; message->scanned = ++at) {
        uint8_t byte = in->data[at], before = at ? in->data[at - 1] : 0;

        if (at == HTTP_MAX_HEAD - 1)
            message->problem = "its head is larger than 128 KiB";
        else if ((byte == '\n') != (before == '\r'))
            message->problem = "a line does not end in CRLF";
        else if (before == '\n' && (byte == ' ' || byte == '\t'))
            message->problem = "a header is folded over lines";
        else if (byte == 0x7f || (byte < ' ' && byte != '\r' && byte != '\n' && byte != '\t'))
            message->problem = "its head holds a control character";
        if (message->problem || (byte == '\n' && at >= 3 && in->data[at - 2] == '\n'))
            return at + 1;
    }
    return 0;
}

static bool is_token(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("!#$%&'*+-.^_`|~", *at))
            return false;
    return *text;
}

static const char *find_flaw(const struct http_message *message)
{
    size_t hosts = 0, codings = 0;

    if (message->parser.http_major != 1)
        return "it is not HTTP/1.1";
    if (message->complete && message->framing != HTTP_NO_BODY)
        return "it announces a body where there can be none";
    for (size_t i = 0; i < message->header_count; i++) {
        const struct http_header *header = &message->headers[i];

        if (!is_token(header->name))
            return "a header's name is malformed";
        if (strcasecmp(header->name, "host") == 0 && hosts++)
            return "it has a second Host header";
        if (strcasecmp(header->name, "transfer-encoding") == 0 &&
            (codings++ || strcasecmp(header->value, "chunked") != 0))
            return "its Transfer-Encoding is not just chunked";
    }
    return NULL;
}

static void keep_parts(struct http_message *message, const struct spans *spans)
{
    const struct span *first = &spans->first_line;
    const char *text = first->length ? terminate(first->at, first->length) : NULL;

    if (message->parser.type == HTTP_RESPONSE) {
        message->reason = text ? text : "";
    } else if (text) {
        message->method = llhttp_method_name(message->parser.method);
        message->target = text;
    }
    if (message->problem)
        return;
    message->headers = xcalloc(spans->count, sizeof(*message->headers));
    for (size_t i = 0; i < spans->count; i++) {
        const struct span *name = &spans->names[i], *value = &spans->values[i];

        if (!name->length || name->at[name->length] != ':' || name->at[name->length - 1] == ' ') {
            message->problem = "a header's name is malformed";
            return;
        }
        message->headers[message->header_count++] = (struct http_header){
            terminate(name->at, name->length),
            value->length ? terminate(value->at, value->length) : "",
        };
    }
}

/* curl sends a query's UTF-8 as it is, which llhttp would refuse. Returns the copy's length. */
static size_t copy_head(struct http_message *message, const uint8_t *bytes, size_t length)
{
    const uint8_t *line_end = memchr(bytes, '\r', length);
    size_t line = message->parser.type == HTTP_REQUEST && line_end ? (size_t)(line_end - bytes) : 0;
    char *out = message->head = xcalloc(length + 2 * line + 1, 1);

    for (size_t at = 0; at < line; at++)
        if (bytes[at] < 0x80)
            *out++ = (char)bytes[at];
        else
            out += snprintf(out, sizeof("%FF"), "%%%02X", bytes[at]);
    return (size_t)((char *)mempcpy(out, bytes + line, length - line) - message->head);
}

void http_read_head(struct http_message *message, struct buf *in)
{
    static struct spans spans;

    if (message->has_head || message->problem)
        return;
    size_t length = find_head(message, in);
    if (!length)
        return;

    spans.first_line = (struct span){0};
    spans.count = 0;
    message->context = &spans;
    size_t copied = copy_head(message, in->data, length);
    buf_consume(in, length);
    execute(message, message->head, copied);
    keep_parts(message, &spans);
    if (!message->problem)
        message->problem = find_flaw(message);
    if (!message->problem && !message->target && message->status < 100)
        message->problem = "it is not HTTP";
    if (message->problem)
        return;
    message->has_head = true;
    message->complete = message->framing == HTTP_NO_BODY;
    message->keep_alive =
        message->framing != HTTP_UNTIL_CLOSE && !http_lists(message, "connection", "close") &&
        (!message->old_version || http_lists(message, "connection", "keep-alive"));
}

void http_read_body(struct http_message *message, struct buf *in, http_sink *sink, void *context)
{
    if (!message->has_head || message->complete || message->problem || !in->length)
        return;
    message->sink = sink;
    message->context = context;
    buf_consume(in, execute(message, buf_text(in), in->length));
}

bool http_name_is(const char *name, const char *wanted)
{
    for (; *name && *wanted; name++, wanted++)
        if ((*name == '_' ? '-' : tolower((unsigned char)*name)) != *wanted)
            return false;
    return *name == *wanted;
}

bool http_name_in(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (http_name_is(name, names[i]))
            return true;
    return false;
}

const char *http_header(const struct http_message *message, const char *name)
{
    for (size_t i = 0; i < message->header_count; i++)
        if (strcasecmp(message->headers[i].name, name) == 0)
            return message->headers[i].value;
    return NULL;
}

bool http_lists(const struct http_message *message, const char *name, const char *token)
{
    for (size_t i = 0; i < message->header_count; i++) {
        if (strcasecmp(message->headers[i].name, name) != 0)
            continue;
        for (const char *at = message->headers[i].value; *(at += strspn(at, ", \t"));
             at += strcspn(at, ",")) {
            size_t length = strcspn(at, ",; \t");
            if (length == strlen(token) && strncasecmp(at, token, length) == 0)
                return true;
        }
    }
    return false;
}

bool http_is_per_hop(const struct http_message *message, const char *name)
{
    static const char *const names[] = {
        "connection",
        "content-length",
        "http2-settings",
        "keep-alive",
        "proxy-connection",
        "proxy-authenticate",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    };
    return http_name_in(name, names, COUNT(names)) || http_lists(message, "connection", name);
}

void http_add_header(struct buf *out, const char *name, const char *value)
{
    buf_add_text(out, name);
    buf_add_text(out, ": ");
    buf_add_text(out, value);
    buf_add_text(out, "\r\n");
}

void http_add_chunk(struct buf *out, const void *bytes, size_t length)
{
    buf_format(out, "%zx\r\n", length);
    buf_add(out, bytes, length);
    buf_add_text(out, "\r\n");
}
