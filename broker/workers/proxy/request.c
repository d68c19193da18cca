/* A request from its first byte to the question to the broker, and the head that is then sent in
 * its place. Everything here comes from the capsule. */
#include <inttypes.h>
#include <strings.h>
#include <sys/param.h>

#include "broker/workers/proxy/estimate.h"
#include "broker/workers/proxy/git_fetch.h"
#include "broker/workers/proxy/session.h"

enum {
    GATHER_USUALLY = 1024 * 1024,     /* so that a leak in it is refused before anything is sent */
    GATHER_TO_SHOW = 2 * 1024 * 1024, /* the largest body that a person is asked about */
};

/* "OPTIONS *" asks about the whole server. To a proxy it is written as a URL with neither a path
 * nor a query (RFC 9112, 3.2.4). */
static bool asks_about_server(const struct http_message *request)
{
    if (!request->target || !equal(request->method, "OPTIONS"))
        return false;
    const char *scheme_end = strstr(request->target, "://");
    return equal(request->target, "*") ||
           (scheme_end && *request->target != '/' && !strpbrk(scheme_end + strlen("://"), "/?"));
}

/* The URL as asked. The whole server is decided on as its root. */
static char *join_url(const struct session *session, const char *host_header)
{
    const struct http_message *request = &session->exchange.request;
    bool is_asterisk = asks_about_server(request) && equal(request->target, "*");
    const char *target = is_asterisk ? "/" : request->target;
    struct url origin = {session->origin.tls, session->origin.host, session->origin.port, "/",
                         NULL};
    struct url named = {0};
    struct fault fault;

    if (is_asterisk && !origin.host && host_header)
        return xformat("http://%s/", host_header);
    if (!target || target[0] != '/' || !origin.host)
        return xstrdup(target ? target : "");
    if (session->via == VIA_WEB && host_header &&
        url_parse_authority(&named, host_header, origin.port, &fault) == 0)
        origin.host = named.host;

    AUTO_FREE char *root = url_text(&origin);
    url_free(&named);
    return xformat("%s%s", root, target + 1);
}

static bool names_the_same(const char *claim, const struct url *url)
{
    struct url claimed = {0};
    struct fault fault;
    bool same = url_parse_authority(&claimed, claim, url->port, &fault) == 0 &&
                equal(claimed.host, url->host) && claimed.port == url->port;

    url_free(&claimed);
    return same;
}

/* One server may carry many sites, so whatever names the site must name the same one. */
static const char *find_disagreement(const struct session *session, const char *host_header)
{
    const struct url *url = &session->exchange.url, *origin = &session->origin;
    SSL *tls = session->client.tls;
    const char *tls_name = tls ? SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name) : NULL;

    if (host_header && !names_the_same(host_header, url))
        return "its Host header names another site than its target";
    if (tls_name && !names_the_same(tls_name, url))
        return "its TLS server name is another site than its target";
    if (session->via == VIA_CONNECT &&
        (!equal(url->host, origin->host) || url->port != origin->port || url->tls != origin->tls))
        return "it names another site than the CONNECT around it";
    return NULL;
}

static bool overrides_method(const struct http_message *request)
{
    static const char *const names[] = {"x-http-method-override", "x-http-method",
                                        "x-method-override"};

    for (size_t i = 0; i < request->header_count; i++)
        if (http_name_in(request->headers[i].name, names, COUNT(names)))
            return true;
    return false;
}

static void take_connect(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    struct fault fault;

    if (url_parse_authority(&exchange->url, exchange->request.target, 0, &fault) == 0) {
        exchange_ask_tunnel(session, PORTERO__ASK__KIND__CONNECT, exchange->request.target);
        return;
    }
    exchange->kind = PORTERO__ASK__KIND__CONNECT;
    exchange->target = xstrdup(exchange->request.target);
    exchange_object(session, PORTERO__ASK__OBJECTION__MALFORMED, fault.text);
}

static void take_request(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    const struct http_message *request = &exchange->request;
    const char *host_header = http_header(request, "host"), *flaw = request->problem;
    struct fault fault;

    exchange->target = join_url(session, host_header);
    if (!flaw && equal(request->method, "CONNECT"))
        flaw = "it is a CONNECT inside another connection";
    if (!flaw && equal(request->method, "TRACK"))
        flaw = "TRACK is another name for TRACE, which a grant must list";
    if (!flaw && url_parse(&exchange->url, exchange->target, &fault) < 0)
        flaw = fault.text;
    if (!flaw)
        flaw = find_disagreement(session, host_header);
    if (!flaw && overrides_method(request))
        flaw = "a header overrides its method";
    if (flaw) {
        exchange_object(session, PORTERO__ASK__OBJECTION__MALFORMED, flaw);
        return;
    }
    /* Any other upgrade, such as to HTTP/2, is only an offer, and is declined by leaving it out. */
    exchange->upgrade = http_lists(request, "upgrade", "websocket");
    exchange->body = BUF(OUTBOUND_MAX_BODY + 2 * STREAM_WINDOW);
    session->phase = PHASE_GATHER;
}

/* Between requests a server has nothing to say, so anything from it ends the connection. */
static void check_idle(struct session *session)
{
    if (session->upstream && stream_fill(&session->upstream->stream, 1))
        upstream_free(take_pointer(&session->upstream));
    if (session->upstream)
        stream_trim(&session->upstream->stream, IDLE_CAPACITY);
    stream_trim(&session->client, IDLE_CAPACITY);
}

bool request_read_head(struct session *session)
{
    struct stream *client = &session->client;
    struct http_message *request = &session->exchange.request;

    if (stream_unsent(client))
        return false;
    check_idle(session);
    bool moved =
        stream_fill(client, MIN(HTTP_MAX_HEAD, client->in.length + memory_window(session)));
    http_read_head(request, &client->in);

    bool may_connect = session->via == VIA_PROXY || session->via == VIA_PASS;
    if (request->has_head && equal(request->method, "CONNECT") && may_connect)
        take_connect(session);
    else if (request->has_head ||
             (request->problem && (request->target || !session->unrecorded_connect)))
        take_request(session);
    else if (request->problem || client->ended)
        session->phase = PHASE_CLOSED;
    return moved || session->phase != PHASE_HEAD;
}

/* The value with which a header of the capsule's is sent, or NULL if it is left out. */
static const char *outgoing_value(const struct http_message *request, size_t index)
{
    /* All but the first two make some servers serve another site or path than the one decided on.
     */
    static const char *const dropped[] = {
        "host", "expect", "forwarded", "x-forwarded-host", "x-original-url", "x-rewrite-url"};
    const struct http_header *header = &request->headers[index];

    if (http_is_per_hop(request, header->name) ||
        http_name_in(header->name, dropped, COUNT(dropped)))
        return NULL;
    /* Only what can be decoded for the record. */
    if (http_name_is(header->name, "accept-encoding"))
        return http_accepts_gzip(request) ? "gzip" : "identity";
    return header->value;
}

static bool fetches(const struct exchange *exchange, bool preview)
{
    const struct http_message *request = &exchange->request;
    struct git_fetch head = {request->method, exchange->url.path, exchange->url.query,
                             http_header(request, "content-type"),
                             http_header(request, "content-encoding")};
    size_t described = 0; /* a server might go by a second such header */

    for (size_t i = 0; i < request->header_count; i++)
        described += http_name_is(request->headers[i].name, "content-type") ||
                     http_name_is(request->headers[i].name, "content-encoding");
    return !exchange->upgrade && (preview || request->complete) &&
           described == (head.encoding ? 2 : 1) &&
           git_fetch_is_one(&head, preview ? NULL : &exchange->body);
}

static void ask(struct session *session, Portero__Findings *findings, bool preview)
{
    struct exchange *exchange = &session->exchange;
    const struct http_message *request = &exchange->request;
    const struct leak_rules *rules = session->proxy->rules;
    Portero__Ask question = PORTERO__ASK__INIT;
    AUTO_LIST struct list lines = {0};

    question.preview = preview;
    question.fetches = fetches(exchange, preview);
    question.to_model = tap_api(request->method, exchange->url.path) != NULL;
    question.whole =
        request->complete && (!exchange->show || exchange->body.length <= GATHER_TO_SHOW);
    question.shown = exchange->show;
    question.ticket = session->ticket;
    question.findings = findings;
    session->ticket = 0;
    for (size_t i = 0; i < request->header_count; i++) {
        const char *name = request->headers[i].name, *value = outgoing_value(request, i);

        if (!value)
            continue;
        findings_add_header(findings, rules, exchange->url.host, name, value);
        if (exchange->show)
            list_take(&lines, xformat("%s: %s", name, value));
    }
    bool logs_in =
        request->complete &&
        outbound_only_logs_in(rules, &exchange->url, exchange->body.data, exchange->body.length);
    if (!preview && !logs_in)
        findings_add_body(findings, rules, buf_text(&exchange->body), exchange->body.length,
                          request->complete);
    if (!preview && !exchange->keyless && request->complete && exchange->body.length &&
        findings_want_body(findings))
        estimate_read(findings->estimate, exchange->body.data, exchange->body.length);
    if (question.shown && question.whole) {
        question.headers = lines.items;
        question.n_headers = lines.count;
        question.body = (ProtobufCBinaryData){exchange->body.length, exchange->body.data};
    }
    exchange_ask(session, &question);
}

static void gather_piece(void *context, const void *bytes, size_t length)
{
    struct session *session = context;

    if (!buf_add(&session->exchange.body, bytes, length))
        die("out of memory");
}

static bool has_gathered_enough(const struct session *session, const Portero__Findings *findings)
{
    const struct exchange *exchange = &session->exchange;
    size_t most = exchange->show                    ? GATHER_TO_SHOW
                  : findings_want_body(findings)    ? OUTBOUND_MAX_BODY
                  : memory_is_short(session->proxy) ? memory_window(session)
                                                    : GATHER_USUALLY;

    return exchange->request.complete || exchange->body.length > most;
}

/* A body that is still to come is only waited for once the broker has seen the head. */
bool request_gather(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    struct http_message *request = &exchange->request;
    struct stream *client = &session->client;
    bool moved = !request->complete && stream_fill(client, memory_window(session));

    if (!exchange->findings)
        exchange->findings =
            findings_new(session->proxy->rules, request->method, exchange->url.path);
    http_read_body(request, &client->in, gather_piece, session);

    bool enough = has_gathered_enough(session, exchange->findings);
    if (request->problem) {
        exchange_object(session, PORTERO__ASK__OBJECTION__MALFORMED, request->problem);
    } else if (enough || !exchange->previewed) {
        if (!enough)
            stream_quick_ack(client);
        ask(session, exchange->findings, !enough);
        findings_delete(take_pointer(&exchange->findings));
    } else if (client->ended) {
        exchange_object(session, PORTERO__ASK__OBJECTION__MALFORMED, "its body was cut short");
    } else if (!exchange->continued && !request->old_version &&
               http_lists(request, "expect", "100-continue")) {
        exchange->continued = true;
        buf_add_text(&client->out, "HTTP/1.1 100 Continue\r\n\r\n");
    }
    return moved || session->phase != PHASE_GATHER;
}

static void add_framing(struct exchange *exchange)
{
    const struct http_message *request = &exchange->request;

    exchange->sending_chunks = !request->complete && request->framing == HTTP_CHUNKED;
    if (exchange->sending_chunks)
        http_add_header(&exchange->head, "Transfer-Encoding", "chunked");
    else if (request->framing != HTTP_NO_BODY || http_header(request, "content-length"))
        buf_format(&exchange->head, "Content-Length: %" PRIu64 "\r\n",
                   request->complete ? exchange->body.length : request->length);
    if (exchange->upgrade)
        buf_add_text(&exchange->head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
}

/* The target and the host are the broker's: what is sent is what was decided on. */
void request_build_head(struct session *session, const Portero__Verdict *verdict)
{
    struct exchange *exchange = &session->exchange;
    const struct http_message *request = &exchange->request;
    const Portero__Route *route = verdict->route;
    const Portero__Credential *credential = verdict->credential;
    bool absolute = *route->proxy_host && !route->proxy_tunnel;
    const char *target = !asks_about_server(request) ? verdict->target : absolute ? "" : "*";
    struct buf *head = &exchange->head;

    *head = BUF(4 * HTTP_MAX_HEAD);
    buf_format(head, "%s %s%s%s HTTP/1.1\r\n", request->method, absolute ? "http://" : "",
               absolute ? verdict->host : "", target);
    http_add_header(head, "Host", verdict->host);
    if (absolute && *route->proxy_authorization)
        http_add_header(head, "Proxy-Authorization", route->proxy_authorization);
    if (verdict->bare)
        buf_add_text(head, "User-Agent: portero\r\nAccept: */*\r\n");
    for (size_t i = 0; i < request->header_count && !verdict->bare; i++) {
        const char *name = request->headers[i].name, *value = outgoing_value(request, i);

        if (value && !(credential && outbound_strips(credential, name)))
            http_add_header(head, name, value);
    }
    if (credential) {
        outbound_add_headers(credential, head);
        if (request->complete)
            outbound_rewrite(credential, &exchange->body);
    }
    add_framing(exchange);
    buf_add_text(head, "\r\n");
    if (head->failed || exchange->body.failed)
        die("out of memory");
}
