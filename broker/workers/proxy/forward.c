/* A permitted request on its way out, and its reply on the way in. Both move as they arrive, and at
 * the same time, as a server may answer before it has read everything. */
#include <inttypes.h>
#include <strings.h>

#include "broker/shared/worker.h"
#include "broker/workers/proxy/session.h"

enum {
    DECODED_SHARE = 16,     /* of the window, as a compressed piece can grow a thousandfold */
    KEY_MARGIN = 64 * 1024, /* so that the broker can mask a key that lies across the cut */
    MAX_BROKER_BACKLOG = 16 * 1024 * 1024,
};

static void dial(struct session *session, const Portero__Route *route)
{
    struct upstream *old = session->upstream;

    session->upstream =
        upstream_dial(route, session->proxy->resolver, session->proxy->tls, session_waker(session));
    upstream_free(old);
    session->exchange.reused = false;
}

/* A server may close a kept connection just as a request sets out. Reading twice does no harm. */
static bool is_repeatable(const struct exchange *exchange)
{
    const char *method = exchange->request.method;

    return !exchange->inbound && exchange->request.framing == HTTP_NO_BODY &&
           (equal(method, "GET") || equal(method, "HEAD"));
}

static bool is_idle(struct stream *server, bool make_sure)
{
    server->can_read |= make_sure; /* its end may be waiting in this very turn of the loop */
    return !stream_fill(server, 1);
}

void forward_begin(struct session *session, const Portero__Verdict *verdict)
{
    struct exchange *exchange = &session->exchange;
    struct upstream *upstream = session->upstream;

    request_build_head(session, verdict);
    exchange->snapshot = verdict->snapshot;
    exchange->carried.start = BUF(verdict->keep ? MAX_KEPT_BODY + KEY_MARGIN : 0);
    if (verdict->private_read)
        taps_mark_private();
    if (verdict->turn)
        exchange->tap =
            tap_new(verdict->turn, &exchange->request, exchange->url.path, &exchange->carried);
    if (verdict->credential)
        exchange->inbound = inbound_new(verdict->credential);
    exchange->reused = upstream && upstream_follows(upstream, verdict->route) &&
                       is_idle(&upstream->stream, !is_repeatable(exchange));
    if (!exchange->reused)
        dial(session, verdict->route);
    session->phase = PHASE_DIAL;
}

static void send_piece(void *context, const void *bytes, size_t length)
{
    struct session *session = context;
    struct exchange *exchange = &session->exchange;
    struct buf *out = &session->upstream->stream.out;
    struct leak leak;

    if (!exchange->leak &&
        leak_stream_feed(&exchange->leaks, session->proxy->rules, bytes, length, &leak))
        exchange->leak = xstrdup(leak.what);
    if (exchange->leak)
        return;
    if (exchange->tap)
        tap_add_request(exchange->tap, bytes, length);
    else
        sent_add(&exchange->carried, bytes, length);
    if (exchange->sending_chunks)
        http_add_chunk(out, bytes, length);
    else
        buf_add(out, bytes, length);
}

static void send_whole(struct exchange *exchange, struct buf *out)
{
    buf_add(out, exchange->body.data, exchange->body.length);
    if (exchange->tap)
        tap_take_request(exchange->tap, &exchange->body);
    else
        sent_add(&exchange->carried, exchange->body.data, exchange->body.length);
}

/* The server is connected and, under TLS, verified. */
void forward_send(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    struct buf *out = &session->upstream->stream.out;

    buf_add(out, exchange->head.data, exchange->head.length);
    if (exchange->request.complete)
        send_whole(exchange, out);
    else if (exchange->body.length)
        send_piece(session, exchange->body.data, exchange->body.length);
    buf_free(&exchange->body);
    exchange->sent = true;
    exchange->sent_all = exchange->request.complete;
    http_expect_reply(&exchange->reply, equal(exchange->request.method, "HEAD"));
    session->phase = PHASE_FORWARD;
}

static bool send_more(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    struct stream *client = &session->client, *server = &session->upstream->stream;
    size_t before = client->in.length;

    if (stream_flush(server))
        return true;
    if (exchange->sent_all)
        return session_read_ahead(session);
    if (stream_unsent(server) || server->write_failed)
        return false;

    bool moved = stream_fill(client, memory_window(session));
    http_read_body(&exchange->request, &client->in, send_piece, session);
    exchange->sent_all = exchange->request.complete && !exchange->leak;
    if (exchange->sent_all)
        tap_end_request(exchange->tap);
    if (exchange->sent_all && exchange->sending_chunks)
        http_add_chunk(&server->out, "", 0);
    return moved || client->in.length != before;
}

static void pass_piece(void *context, const void *bytes, size_t length)
{
    struct session *session = context;
    struct exchange *exchange = &session->exchange;

    exchange->bytes += length;
    page_add(&exchange->page, bytes, length);
    tap_add_reply(exchange->tap, bytes, length);
    if (exchange->replying_chunks)
        http_add_chunk(&session->client.out, bytes, length);
    else
        buf_add(&session->client.out, bytes, length);
}

static void take_piece(void *context, const void *bytes, size_t length)
{
    struct session *session = context;
    struct exchange *exchange = &session->exchange;

    if (!exchange->inbound)
        pass_piece(session, bytes, length);
    else if (!exchange->corrupt)
        exchange->corrupt = !inbound_feed(exchange->inbound, bytes, length, pass_piece, session);
}

static bool is_decoded(const struct exchange *exchange)
{
    return exchange->inbound && exchange->reply.framing != HTTP_NO_BODY;
}

static bool has_known_length(const struct exchange *exchange)
{
    return exchange->reply.framing == HTTP_NO_BODY ||
           (exchange->reply.framing == HTTP_LENGTH && !exchange->inbound);
}

static bool keeps_alive(const struct exchange *exchange)
{
    return exchange->request.keep_alive && exchange->sent_all &&
           (has_known_length(exchange) || !exchange->request.old_version);
}

static void pass_head(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    const struct http_message *reply = &exchange->reply;
    const char *length = http_header(reply, "content-length");
    struct buf *out = &session->client.out;
    size_t start = out->length;

    buf_format(out, "HTTP/1.1 %d %s\r\n", reply->status, reply->reason);
    for (const struct http_header *at = reply->headers; at < reply->headers + reply->header_count;
         at++)
        /* Only the proxy speaks as Portero, and other services would be out of reach. */
        if (!http_is_per_hop(reply, at->name) && strncasecmp(at->name, "portero-", 8) != 0 &&
            !http_name_is(at->name, "alt-svc") &&
            !(is_decoded(exchange) && http_name_is(at->name, "content-encoding")))
            http_add_header(out, at->name, at->value);
    if (exchange->inbound && !out->failed)
        inbound_mask(exchange->inbound, out->data + start, out->length - start);

    exchange->replying = true;
    exchange->replying_chunks = !has_known_length(exchange) && !exchange->request.old_version;
    if (exchange->replying_chunks)
        http_add_header(out, "Transfer-Encoding", "chunked");
    else if (has_known_length(exchange) && length)
        http_add_header(out, "Content-Length", length);
    if (reply->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        buf_add_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    else
        exchange_add_connection(session, out, keeps_alive(exchange));
    buf_add_text(out, "\r\n");
}

static size_t count_headers(const struct http_message *message, const char *name)
{
    size_t count = 0;

    for (size_t i = 0; i < message->header_count; i++)
        count += http_name_is(message->headers[i].name, name);
    return count;
}

/* A company proxy may quote the request, with our login to it, in an error page or after TRACE.
 * Such a request is plain HTTP, and so has no other key to look for. */
static void guard_proxy_login(struct exchange *exchange, const Portero__Route *route)
{
    Portero__Credential login = PORTERO__CREDENTIAL__INIT;
    const char *space = strchr(route->proxy_authorization, ' ');

    if (!space || route->proxy_tunnel ||
        (exchange->reply.status < HTTP_STATUS_MULTIPLE_CHOICES &&
         !equal(exchange->request.method, "TRACE")))
        return;
    login.value = (ProtobufCBinaryData){strlen(space + 1), (uint8_t *)space + 1};
    inbound_free(exchange->inbound);
    exchange->inbound = inbound_new(&login);
}

/* Returns why the reply cannot be passed on, or NULL. */
static const char *begin_reply(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    struct http_message *reply = &exchange->reply;

    guard_proxy_login(exchange, session->upstream->route);
    const char *encoding = is_decoded(exchange) ? http_header(reply, "content-encoding") : NULL;
    if (reply->status == HTTP_STATUS_SWITCHING_PROTOCOLS &&
        (!exchange->upgrade || !exchange->sent_all || exchange->inbound))
        return "the server switched protocols unasked";
    if (reply->status == HTTP_STATUS_PROXY_AUTHENTICATION_REQUIRED)
        return *session->upstream->route->proxy_host
                   ? "the upstream proxy wants another user name or password than http_proxy gives"
                   : "the server answered 407, which only a proxy may";
    if (exchange->inbound && (count_headers(reply, "content-encoding") > 1 ||
                              !inbound_begin(exchange->inbound, reply->status,
                                             http_header(reply, "content-type"), encoding)))
        return "the reply is compressed in a way that cannot be checked for the key";
    pass_head(session);
    tap_begin_reply(exchange->tap, reply->status,
                    exchange->inbound ? NULL : http_header(reply, "content-encoding"));
    if (exchange->snapshot && reply->framing != HTTP_NO_BODY)
        page_begin(&exchange->page, reply, exchange->inbound);
    return NULL;
}

static const char *read_reply_head(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    struct http_message *reply = &exchange->reply;

    for (;;) {
        http_read_head(reply, &session->upstream->stream.in);
        if (!reply->has_head)
            return NULL;
        if (reply->status >= 200 || reply->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
            return begin_reply(session);
        http_expect_reply(reply, reply->never_has_body);
    }
}

static void finish_reply(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    const struct stream *server = &session->upstream->stream;

    if (exchange->reply.status == HTTP_STATUS_SWITCHING_PROTOCOLS) {
        session->phase = PHASE_RELAY;
        return;
    }
    if (exchange->inbound && !inbound_finish(exchange->inbound, pass_piece, session)) {
        exchange_fail(session, "the reply's compression is corrupt");
        return;
    }
    if (exchange->replying_chunks)
        http_add_chunk(&session->client.out, "", 0);
    if (exchange->tap)
        stream_flush(&session->client); /* before the tap does what it has put off */
    exchange_report_done(session, NULL);
    if (!exchange->reply.keep_alive || !exchange->sent_all || server->ended ||
        server->write_failed || server->in.length || stream_unsent(server))
        upstream_free(take_pointer(&session->upstream));
    exchange_next(session, keeps_alive(exchange));
}

static void take_end_of_file(struct session *session)
{
    struct exchange *exchange = &session->exchange;

    if (exchange->reply.framing == HTTP_UNTIL_CLOSE && !session->upstream->stream.read_error) {
        finish_reply(session);
    } else if (exchange->reused && !exchange->reply.scanned && is_repeatable(exchange)) {
        dial(session, session->upstream->route);
        session->phase = PHASE_DIAL;
    } else {
        exchange_fail(session, exchange->replying ? "the server broke off its reply"
                                                  : "the server closed without a reply");
    }
}

static bool receive_more(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    struct http_message *reply = &exchange->reply;
    struct stream *server = &session->upstream->stream;
    size_t window = memory_window(session);

    if (stream_unsent(&session->client) >= window)
        return false;
    /* Pages would otherwise pile up on their way to a broker that is busy. */
    if (exchange->snapshot &&
        channel_backlog(session->proxy->broker.channel) > MAX_BROKER_BACKLOG) {
        session->held = true;
        return false;
    }
    bool moved = stream_fill(server, server->in.length +
                                         (exchange->inbound ? window / DECODED_SHARE : window));
    const char *problem = exchange->replying ? NULL : read_reply_head(session);

    if (!problem)
        http_read_body(reply, &server->in, take_piece, session);
    if (exchange->page.full && !reply->complete)
        exchange_report(session, &(Portero__Progress)PORTERO__PROGRESS__INIT);

    if (problem || exchange->corrupt) {
        exchange_fail(session, problem ? problem : "the reply's compression is corrupt");
    } else if (reply->problem) {
        AUTO_FREE char *error = xformat("the server's reply is malformed: %s", reply->problem);
        exchange_fail(session, error);
    } else if (reply->complete) {
        finish_reply(session);
    } else if (server->ended) {
        take_end_of_file(session);
    } else if (moved) {
        stream_quick_ack(server);
    }
    return moved || session->phase != PHASE_FORWARD;
}

static void stop_leak(struct session *session)
{
    stream_reset_on_close(&session->upstream->stream);
    upstream_free(take_pointer(&session->upstream));
    exchange_object(session, PORTERO__ASK__OBJECTION__LEAK, session->exchange.leak);
}

bool forward_step(struct session *session)
{
    struct exchange *exchange = &session->exchange;
    bool moved = !exchange->leak && send_more(session);

    if (exchange->leak)
        stop_leak(session);
    else if (exchange->request.problem ||
             (!exchange->sent_all && session->client.ended && !session->client.in.length))
        session_cut(session, "the request's body is malformed or was cut short");
    else
        return receive_more(session) || moved;
    return true;
}
