/* web.get and web.request: one HTTP/1.1 exchange on the proxy's socket, and a new call for each
 * redirect. The proxy does TLS and decides; this only asks and reads. */
#include <llhttp.h>
#include <stdio.h>

#include "capsule/client/client.h"
#include "proto/outcome_spellings.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_UPLOAD = 1024 * 1024 * 1024,
};

enum header {
    HEADER_LOCATION,
    HEADER_OUTCOME,
    HEADER_RULE,
    HEADER_ERROR,
    HEADER_COUNT,
};

struct response {
    portero_call *call;
    bool to_head, may_follow;

    struct buf name, value, headers[HEADER_COUNT];
    struct buf explanation; /* the body, when it is the proxy's own */
    bool is_ours, is_redirect, is_complete;
    int result;
};

static void response_free(struct response *response)
{
    buf_free(&response->name);
    buf_free(&response->value);
    buf_free(&response->explanation);
    for (size_t i = 0; i < HEADER_COUNT; i++)
        buf_free(&response->headers[i]);
}

static const char *header(const struct response *response, enum header which)
{
    return buf_text(&response->headers[which]);
}

static int on_name(llhttp_t *parser, const char *bytes, size_t length)
{
    buf_add(&((struct response *)parser->data)->name, bytes, length);
    return 0;
}

static int on_value(llhttp_t *parser, const char *bytes, size_t length)
{
    buf_add(&((struct response *)parser->data)->value, bytes, length);
    return 0;
}

static int on_header(llhttp_t *parser)
{
    static const char *const names[] = {"Location", "Portero-Outcome", "Portero-Rule",
                                        "Portero-Error"};
    struct response *response = parser->data;

    for (size_t i = 0; i < HEADER_COUNT; i++) {
        if (strcasecmp(buf_text(&response->name), names[i]) == 0) {
            buf_free(&response->headers[i]);
            response->headers[i] = response->value;
            response->value = BUF(CLIENT_MAX_URL);
        }
    }
    buf_free(&response->name);
    buf_free(&response->value);
    return 0;
}

static int on_headers_complete(llhttp_t *parser)
{
    struct response *response = parser->data;
    int status = parser->status_code;

    response->call->status = status;
    response->is_ours =
        status >= 400 && (*header(response, HEADER_OUTCOME) || *header(response, HEADER_ERROR));
    response->is_redirect = response->may_follow && *header(response, HEADER_LOCATION) &&
                            ((status >= 301 && status <= 303) || status == 307 || status == 308);
    bool has_no_body = response->to_head || response->is_redirect || status < 200 ||
                       status == 204 || status == 304;
    return has_no_body ? 1 : 0;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t length)
{
    struct response *response = parser->data;

    if (response->is_ours)
        buf_add(&response->explanation, bytes, length);
    else
        response->result = client_emit(response->call, &response->call->output, bytes, length);
    return response->result < 0 ? -1 : 0;
}

static int on_complete(llhttp_t *parser)
{
    struct response *response = parser->data;

    response->is_complete = parser->status_code >= 200;
    return response->is_complete ? HPE_PAUSED : 0;
}

static int read_response(struct response *response, int socket)
{
    const llhttp_settings_t settings = {
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_header_value_complete = on_header,
        .on_headers_complete = on_headers_complete,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };
    llhttp_t parser;

    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    parser.data = response;
    for (;;) {
        char chunk[CLIENT_CHUNK];
        ssize_t got = client_read(socket, chunk, sizeof(chunk));
        llhttp_errno_t error = got > 0    ? llhttp_execute(&parser, chunk, (size_t)got)
                               : got == 0 ? llhttp_finish(&parser)
                                          : HPE_OK;
        if (response->is_complete || response->result < 0)
            return response->result;
        if (got <= 0)
            return client_fail(response->call, ECONNRESET, "the reply was cut short");
        if (error != HPE_OK)
            return client_fail(response->call, EPROTO, "the reply is not valid HTTP");
    }
}

/* The length of "scheme://host:port". */
static size_t origin_length(const char *url)
{
    const char *slashes = strstr(url, "://");
    size_t start = slashes ? (size_t)(slashes - url) + 3 : 0;
    return start + strcspn(url + start, "/?#");
}

/* Whatever would end or break a request line is percent-encoded. */
static void add_encoded(struct buf *out, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = (uint8_t)text[i];
        if (byte <= ' ' || byte >= 0x7f)
            buf_format(out, "%%%02X", byte);
        else
            buf_add_byte(out, byte);
    }
}

static void write_head(struct buf *out, const portero_call *call, const char *method,
                       const char *url, bool with_headers)
{
    size_t origin = origin_length(url);
    const char *slashes = strstr(url, "://"), *host = slashes ? slashes + 3 : url;

    add_encoded(out, method, strlen(method));
    buf_add_byte(out, ' ');
    add_encoded(out, url, origin);
    if (url[origin] != '/')
        buf_add_byte(out, '/');
    add_encoded(out, url + origin, strcspn(url + origin, "#"));
    buf_add_text(out, " HTTP/1.1\r\nHost: ");
    add_encoded(out, host, (size_t)(url + origin - host));
    buf_add_text(out, "\r\n");
    if (with_headers)
        buf_add(out, call->headers.data, call->headers.length);
    if (!strcasestr(buf_text(out), "\nUser-Agent:"))
        buf_add_text(out, "User-Agent: portero/" PORTERO_VERSION "\r\n");
    if (call->input_length || !(equal(method, "GET") || equal(method, "HEAD")))
        buf_format(out, "Content-Length: %zu\r\n", call->input_length);
    buf_add_text(out, "\r\n");
}

/* Dot segments stay, as the broker removes them. */
static void resolve(struct buf *out, const char *base, const char *location)
{
    size_t origin = origin_length(base), path = strcspn(base, "?#"), kept;

    if (location[strcspn(location, ":/?#")] == ':')
        kept = 0;
    else if (starts_with(location, "//"))
        kept = strcspn(base, "/");
    else if (*location == '/')
        kept = origin;
    else if (*location == '?' || *location == '#')
        kept = *location == '?' ? path : strcspn(base, "#");
    else
        for (kept = path; kept > origin && base[kept - 1] != '/';)
            kept--;
    buf_add(out, base, kept);
    if (kept == origin && *location != '/')
        buf_add_byte(out, '/');
    add_encoded(out, location, strlen(location));
}

static int explain(struct response *response)
{
    portero_call *call = response->call;
    Outcome outcome = outcome_from_name(header(response, HEADER_OUTCOME));
    struct buf *body = &response->explanation;

    while (body->length && strchr("\r\n", body->data[body->length - 1]))
        buf_truncate(body, body->length - 1);
    const char *text = body->length ? buf_text(body) : header(response, HEADER_ERROR);
    if (starts_with(text, "portero: "))
        text += strlen("portero: ");
    if (outcome != OUTCOME_NONE && !outcome_permits(outcome))
        return client_refuse(call, outcome, header(response, HEADER_RULE), text);
    fault_set(&call->fault, 0, "%s", text);
    call->fault.code = EIO;
    return PORTERO_FAILED;
}

/* Fills in `next` if there is a redirect to follow. */
static int exchange(portero_call *call, const char *method, const char *url, bool with_headers,
                    struct buf *next)
{
    __attribute__((cleanup(response_free))) struct response response = {
        .call = call,
        .to_head = equal(method, "HEAD"),
        .may_follow = equal(call->tool, "web.get"),
        .name = BUF(256),
        .value = BUF(CLIENT_MAX_URL),
        .explanation = BUF(64 * KIB),
    };
    AUTO_BUF struct buf head = BUF(256 * KIB);
    int socket = call->fds.fd[0];

    write_head(&head, call, method, url, with_headers);
    if (head.failed)
        return client_fail(call, E2BIG, "cannot send that URL");
    /* If sending fails the proxy has stopped reading, and its reply says why. */
    if (client_send_all(socket, head.data, head.length) == 0)
        client_send_all(socket, call->input, call->input_length);
    if (read_response(&response, socket) < 0)
        return PORTERO_FAILED;
    if (response.is_ours)
        return explain(&response);

    if (call->outcome == OUTCOME_PENDING)
        call->outcome = OUTCOME_APPROVED;
    if (response.is_redirect)
        resolve(next, url, header(&response, HEADER_LOCATION));
    return next->failed ? client_fail(call, E2BIG, "cannot follow the redirect") : 0;
}

int client_fetch(portero_call *call)
{
    if (call->arg_count == 0)
        return client_fail(call, EINVAL, "there is no URL");
    const char *method = call->arg_count > 1 ? (const char *)call->args[0].data : "GET";
    AUTO_BUF struct buf first = BUF(CLIENT_MAX_URL), url = BUF(CLIENT_MAX_URL);

    if (client_gather_input(call, MAX_UPLOAD) < 0)
        return PORTERO_FAILED;
    buf_add_text(&url, (const char *)call->args[call->arg_count - 1].data);
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        AUTO_BUF struct buf next = BUF(CLIENT_MAX_URL);
        const char *now = *call->said ? call->said : buf_text(&url);
        size_t origin = origin_length(now);

        /* The caller's headers may hold credentials, so they go to the first origin alone. */
        if (redirects == 0)
            buf_add(&first, now, origin);
        bool same = origin == first.length && strncmp(now, buf_text(&first), origin) == 0;
        int result = exchange(call, method, now, same, &next);
        if (result < 0 || !next.length)
            return result;

        buf_truncate(&url, 0);
        buf_add(&url, next.data, next.length);
        ProtobufCBinaryData target = {url.length, url.data};
        if ((result = client_ask(call, "web.get", &target, 1, (ProtobufCBinaryData){0})) < 0)
            return result;
        if (call->handle != PORTERO__REPLY__HANDLE__PROXY)
            return client_fail(call, EPROTO, "the broker sent no way to the proxy");
    }
    return client_fail(call, ELOOP, "gave up after %d redirects", MAX_REDIRECTS);
}
