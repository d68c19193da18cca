/* A head is collected whole and checked line by line before llhttp sees it, so that what llhttp
 * tolerates in one version or another (folded lines, bare line feeds) makes no difference. */
#include "broker/workers/proxy/http.h"

#include <ctype.h>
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
    buf_free(&message->head);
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

static size_t token_length(const char *text)
{
    const char *at = text;

    while (*at && (isalnum((unsigned char)*at) || strchr("!#$%&'*+-.^_`|~", *at)))
        at++;
    return (size_t)(at - text);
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

        if (header->name[token_length(header->name)])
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
        message->method = buf_text(&message->head);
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

/* Whether a header's value, which ends in CR, is a list of nothing but `number`. An empty `number`
 * becomes the first member. */
static bool repeats_number(const char *value, struct span *number)
{
    for (;; value++) {
        value += strspn(value, " \t");
        size_t digits = strspn(value, "0123456789");
        if (!number->length)
            *number = (struct span){value, digits};
        if (!digits || digits != number->length || memcmp(value, number->at, digits) != 0)
            return false;
        value += digits + strspn(value + digits, " \t");
        if (*value != ',')
            return *value == '\r';
    }
}

/* A server may state the same length more than once (RFC 9110, 8.6), and llhttp takes only one,
 * with no tab after it. Any other Content-Length is copied as it is, for llhttp to refuse. */
static void copy_lines(struct buf *out, const char *head, size_t length, bool may_repeat)
{
    static const char name[] = "content-length:";
    struct span number = {0};

    for (const char *line = head, *end; line < head + length; line = end) {
        const char *feed = memchr(line, '\n', (size_t)(head + length - line));
        bool is_first = !number.length;

        end = feed ? feed + 1 : head + length;
        bool repeats = !is_first || memchr(line, ',', (size_t)(end - line));
        if (!feed || strncasecmp(line, name, strlen(name)) != 0 || (repeats && !may_repeat) ||
            !repeats_number(line + strlen(name), &number))
            buf_add(out, line, (size_t)(end - line));
        else if (is_first)
            buf_format(out, "Content-Length: %.*s\r\n", (int)number.length, number.at);
    }
}

/* llhttp knows a fixed list of methods, so the real one is kept in front of the head, and llhttp
 * reads a stand-in. Only CONNECT changes how a request is read. Returns where llhttp starts. */
static size_t copy_request(struct buf *out, const char *head, size_t length)
{
    const char *line_end = memchr(head, '\r', length);
    size_t line = line_end ? (size_t)(line_end - head) : 0;
    size_t method = line ? token_length(head) : 0;

    buf_add(out, head, method);
    bool is_connect = equal(buf_text(out), "CONNECT");
    buf_add_byte(out, '\0');
    buf_add_text(out, is_connect ? "CONNECT" : method ? "POST" : "?");
    /* curl sends a query's UTF-8 as it is, which llhttp would refuse. */
    for (size_t at = method; at < line; at++)
        if ((uint8_t)head[at] < 0x80)
            buf_add_byte(out, (uint8_t)head[at]);
        else
            buf_format(out, "%%%02X", (uint8_t)head[at]);
    copy_lines(out, head + line, length - line, false);
    return method + 1;
}

/* Returns where in the copy the message starts. */
static size_t copy_head(struct http_message *message, const char *head, size_t length)
{
    size_t start = 0;

    message->head = BUF(4 * HTTP_MAX_HEAD);
    buf_reserve(&message->head, length + sizeof("CONNECT"));
    if (message->parser.type == HTTP_REQUEST)
        start = copy_request(&message->head, head, length);
    else
        copy_lines(&message->head, head, length, true);
    if (message->head.failed)
        die("out of memory");
    return start;
}

/* Some clients end a body with a CRLF that its length does not count (RFC 9112, 2.2). */
static void skip_empty_lines(struct http_message *message, struct buf *in)
{
    size_t length = 0;

    while (starts_with(buf_text(in) + length, "\r\n"))
        length += 2;
    buf_consume(in, length);
    if (length)
        message->scanned = 0;
}

void http_read_head(struct http_message *message, struct buf *in)
{
    static struct spans spans;

    if (message->has_head || message->problem)
        return;
    if (message->parser.type == HTTP_REQUEST)
        skip_empty_lines(message, in);
    size_t length = find_head(message, in);
    if (!length)
        return;

    spans.first_line = (struct span){0};
    spans.count = 0;
    message->context = &spans;
    size_t start = copy_head(message, buf_text(in), length);
    buf_consume(in, length);
    execute(message, buf_text(&message->head) + start, message->head.length - start);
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

/* What follows the token in the list of a header of this name, or NULL if none lists it. */
static const char *find_member(const struct http_message *message, const char *name,
                               const char *token)
{
    for (size_t i = 0; i < message->header_count; i++) {
        if (strcasecmp(message->headers[i].name, name) != 0)
            continue;
        for (const char *at = message->headers[i].value; *(at += strspn(at, ", \t"));
             at += strcspn(at, ",")) {
            size_t length = strcspn(at, ",; \t");
            if (length == strlen(token) && strncasecmp(at, token, length) == 0)
                return at + length;
        }
    }
    return NULL;
}

bool http_lists(const struct http_message *message, const char *name, const char *token)
{
    return find_member(message, name, token) != NULL;
}

bool http_accepts_gzip(const struct http_message *request)
{
    const char *weight = find_member(request, "accept-encoding", "gzip");

    if (!weight)
        return false;
    weight += strspn(weight, "; \t");
    return strncasecmp(weight, "q=", 2) != 0 || strtod(weight + 2, NULL) > 0;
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
