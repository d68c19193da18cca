/* What the broker hears about an exchange, and the replies that the proxy makes up itself. */
#include "broker/workers/proxy/session.h"
#include "proto/text.h"

uint64_t proxy_new_id(struct proxy *proxy, size_t slot)
{
    return ++proxy->asked * MAX_SESSIONS + slot;
}

void exchange_ask(struct session *session, Portero__Ask *ask)
{
    struct exchange *exchange = &session->exchange;
    Portero__FromProxy message = PORTERO__FROM_PROXY__INIT;

    ask->id = exchange->id = proxy_new_id(session->proxy, session->slot);
    ask->capsule = session->capsule;
    ask->kind = exchange->kind;
    ask->target = exchange->target;
    ask->method = (char *)(exchange->request.method ? exchange->request.method : "GET");
    ask->has_body = exchange->request.framing != HTTP_NO_BODY;
    ask->upgrade = exchange->upgrade;
    message.body_case = PORTERO__FROM_PROXY__BODY_ASK;
    message.ask = ask;
    batch_add(&session->proxy->broker, &message.base, NULL, 0);
    session->phase = PHASE_ASK;
    session->unrecorded_connect = false;
    session_set_deadline(session, 0);
}

void exchange_ask_tunnel(struct session *session, Portero__Ask__Kind kind, const char *target)
{
    session->exchange.kind = kind;
    session->exchange.target = xstrdup(target);
    exchange_ask(session, &(Portero__Ask)PORTERO__ASK__INIT);
}

/* The client hears of it only once the broker has it on record. What was permitted ends after the
 * question, so that the broker can still tell which record the refusal follows up. */
void exchange_object(struct session *session, Portero__Ask__Objection objection, const char *detail)
{
    struct exchange *exchange = &session->exchange;
    uint64_t permitted = exchange->id;
    Portero__Ask ask = PORTERO__ASK__INIT;
    AUTO_FREE char *error =
        objection == PORTERO__ASK__OBJECTION__ADDRESS
            ? xformat("its address, %s, is one that the grant does not reach", detail)
            : xformat("broken off, as it holds %s", detail);

    ask.objection = objection;
    ask.detail = (char *)detail;
    ask.overturns = exchange->sent ? 0 : permitted;
    exchange_ask(session, &ask);
    exchange->id = permitted;
    exchange_report_done(session, error);
    exchange->id = ask.id;
}

void exchange_report(struct session *session, Portero__Progress *progress)
{
    struct exchange *exchange = &session->exchange;
    struct page *page = &exchange->page;
    Portero__FromProxy message = PORTERO__FROM_PROXY__INIT;

    progress->id = exchange->id;
    progress->page = (ProtobufCBinaryData){page->text.length, page->text.data};
    progress->media_type = page->media_type;
    message.body_case = PORTERO__FROM_PROXY__BODY_PROGRESS;
    message.progress = progress;
    batch_add(&session->proxy->broker, &message.base, NULL, 0);
    session->held |= page->text.length > 0;
    page_free(page);
}

void exchange_report_done(struct session *session, const char *error)
{
    struct exchange *exchange = &session->exchange;
    Portero__Progress progress = PORTERO__PROGRESS__INIT;
    Portero__Usage nothing = PORTERO__USAGE__INIT;

    if (!exchange->id)
        return;
    nothing.complete = true;
    progress.done = true;
    progress.status = (uint32_t)exchange->reply.status;
    progress.bytes = exchange->bytes;
    progress.error = (char *)error;
    if (!exchange->sent)
        progress.usage = &nothing;
    else if (exchange->inbound)
        progress.usage = inbound_usage(exchange->inbound);
    tap_end(take_pointer(&exchange->tap), error);
    sent_report(&exchange->carried, &progress);
    exchange_report(session, &progress);
    sent_free(&exchange->carried);
    exchange->id = 0;
}

void exchange_add_connection(const struct session *session, struct buf *head, bool keep_alive)
{
    if (!keep_alive)
        http_add_header(head, "Connection", "close");
    else if (session->exchange.request.old_version)
        http_add_header(head, "Connection", "keep-alive");
}

/* Only printable ASCII is safe in a header for every client. */
static void add_note(struct buf *head, const char *name, const char *text)
{
    buf_format(head, "%s: ", name);
    for (const uint8_t *at = (const uint8_t *)text; *at; at++)
        if (*at >= ' ' && *at < 0x7f)
            buf_add_byte(head, *at);
        else
            buf_format(head, "\\x%02x", *at);
    buf_add_text(head, "\r\n");
}

static bool wants_json(const struct http_message *request)
{
    const char *accept = http_header(request, "accept");
    const char *type = http_header(request, "content-type");

    return (accept && strcasestr(accept, "json")) || (type && strcasestr(type, "json"));
}

/* `outcome` is NULL for a failure. */
static void answer(struct session *session, const char *status, const char *outcome,
                   const char *rule, const char *text)
{
    const struct http_message *request = &session->exchange.request;
    struct buf *out = &session->client.out;
    AUTO_BUF struct buf body = BUF(MIB);
    bool keep_alive = request->complete && request->keep_alive &&
                      session->exchange.kind == PORTERO__ASK__KIND__REQUEST;

    if (session->via == VIA_TUNNEL || session->via == VIA_JOIN || session->exchange.replying) {
        session_cut(session, NULL);
        return;
    }
    buf_format(out, "HTTP/1.1 %s\r\n", status);
    if (outcome) {
        add_note(out, "Portero-Outcome", outcome);
        add_note(out, "Portero-Rule", rule);
    } else {
        add_note(out, "Portero-Error", text);
    }
    if (outcome && wants_json(request)) {
        buf_add_text(out, REFUSAL_HEADERS);
        outbound_refusal(&body, outcome, text);
    } else {
        http_add_header(out, "Content-Type", "text/plain; charset=utf-8");
        buf_add_text(&body, "portero: ");
        text_escape_lines(&body, text, strlen(text));
        buf_add_byte(&body, '\n');
    }
    exchange_add_connection(session, out, keep_alive);
    buf_format(out, "Content-Length: %zu\r\n\r\n", body.length);
    if (!request->method || !equal(request->method, "HEAD"))
        buf_add(out, body.data, body.length);
    exchange_next(session, keep_alive);
}

void exchange_refuse(struct session *session, const Portero__Verdict *verdict)
{
    /* Codex retries a WebSocket that gets 403, but falls back to HTTP at once after 426. */
    const char *status = session->exchange.request.problem                ? "400 Bad Request"
                         : session->exchange.upgrade && verdict->use_http ? "426 Upgrade Required"
                                                                          : "403 Forbidden";

    session->exchange.id = 0;
    if (*verdict->outcome)
        answer(session, status, verdict->outcome, verdict->rule, verdict->message);
    else
        answer(session, "502 Bad Gateway", NULL, NULL, verdict->message);
}

void exchange_fail(struct session *session, const char *error)
{
    exchange_report_done(session, error);
    upstream_free(take_pointer(&session->upstream));
    if (session->exchange.replying) {
        /* Framing shows that the reply is incomplete; without any, only a reset does. */
        session->broke_off = session->exchange.request.old_version;
        exchange_next(session, false);
    } else {
        answer(session, "502 Bad Gateway", NULL, NULL, error);
    }
}

void exchange_next(struct session *session, bool keep_alive)
{
    exchange_free(session);
    http_expect_request(&session->exchange.request);
    session->phase = keep_alive ? PHASE_HEAD : PHASE_CLOSING;
}

void exchange_free(struct session *session)
{
    struct exchange *exchange = &session->exchange;

    tap_end(exchange->tap, NULL);
    sent_free(&exchange->carried);
    free(exchange->target);
    free(exchange->leak);
    if (exchange->findings)
        findings_delete(exchange->findings);
    url_free(&exchange->url);
    http_free(&exchange->request);
    http_free(&exchange->reply);
    buf_free(&exchange->body);
    buf_free(&exchange->head);
    leak_stream_free(&exchange->leaks);
    inbound_free(exchange->inbound);
    page_free(&exchange->page);
    *exchange = (struct exchange){0};
}
