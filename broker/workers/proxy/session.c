/* A connection's life. Each phase has a step; a wake-up repeats the step until nothing moves. */
#include "broker/workers/proxy/session.h"

#include <sys/param.h>

enum {
    STEPS_PER_TURN = 64, /* then other sessions get theirs */
    TLS_HANDSHAKE = 0x16,
    UNUSED_CONNECT_SECONDS = 10,
    STALLED_SECONDS = 60, /* for a server to take more of what a closed client wrote */
    CLOSING_SECONDS = 5,
};

struct waker session_waker(struct session *session)
{
    return (struct waker){session->proxy->base, session_advance, session};
}

void session_set_deadline(struct session *session, int seconds)
{
    if (seconds)
        evtimer_add(session->deadline, &(struct timeval){.tv_sec = seconds});
    else
        evtimer_del(session->deadline);
}

void session_cut(struct session *session, const char *why)
{
    exchange_report_done(session, why);
    stream_reset_on_close(&session->client);
    if (session->upstream)
        stream_reset_on_close(&session->upstream->stream);
    session->phase = PHASE_CLOSED;
}

static void on_again(int fd UNUSED, short what UNUSED, void *session)
{
    session_advance(session);
}

static void on_deadline(int fd UNUSED, short what UNUSED, void *argument)
{
    struct session *session = argument;

    if (session->exchange.id)
        session_cut(session, "the client left");
    session->phase = PHASE_CLOSED;
    session_advance(session);
}

/* Without the kernel's word, a half-closed client keeps its connection until a probe fails, unless
 * it is under TLS, where half-closing is rare, or a person would be asked in vain. */
static void check_client(struct session *session)
{
    const struct stream *client = &session->client;

    if (session->client_closed)
        return;
    enum peer peer = session->capsule_ended || stream_hung_up(client)
                         ? PEER_CLOSED
                         : peers_find(&session->proxy->socket_tables, session->capsule, client->fd);
    session->client_closed =
        peer == PEER_CLOSED ||
        (peer == PEER_UNKNOWN && client->ended &&
         (client->tls || (session->exchange.with_person && !client->in.length)));
    if (peer == PEER_UNKNOWN)
        stream_probe(client);
}

static void on_recheck(int fd UNUSED, short what UNUSED, void *argument)
{
    struct session *session = argument;

    check_client(session);
    if (session->client_closed && session->phase == PHASE_RELAY &&
        ++session->stalled_seconds > STALLED_SECONDS)
        session_cut(session, "the client left, and the server did not take what it had written");
    session_advance(session);
}

/* Takes the fd. NULL if there are too many already. */
struct session *session_new(struct proxy *proxy, uint32_t capsule, enum via via, int fd)
{
    if (proxy->session_count >= proxy->session_limit) {
        close(fd);
        return NULL;
    }
    struct session *session = xcalloc(1, sizeof(*session));
    *session = (struct session){
        .proxy = proxy,
        .capsule = capsule,
        .via = via,
        .phase = via == VIA_WEB ? PHASE_SNIFF : PHASE_HEAD,
        .again = evtimer_new(proxy->base, on_again, session),
        .deadline = evtimer_new(proxy->base, on_deadline, session),
        .recheck = evtimer_new(proxy->base, on_recheck, session),
    };
    if (!session->again || !session->deadline || !session->recheck)
        die("out of memory");
    while (proxy->sessions[session->slot])
        session->slot++;
    proxy->sessions[session->slot] = session;
    proxy->session_count++;
    stream_open(&session->client, fd, session_waker(session));
    http_expect_request(&session->exchange.request);
    return session;
}

static void session_free(struct session *session)
{
    struct proxy *proxy = session->proxy;

    exchange_report_done(session, "the client left");
    exchange_free(session);
    if (session->unrecorded_connect) {
        session->exchange.kind = PORTERO__ASK__KIND__TUNNEL;
        session->exchange.target = url_authority(&session->origin);
        exchange_object(session, PORTERO__ASK__OBJECTION__UNUSED_CONNECT, "");
        exchange_free(session);
    }
    upstream_free(session->upstream);
    stream_close(&session->client);
    event_free(session->again);
    event_free(session->deadline);
    event_free(session->recheck);
    url_free(&session->origin);
    proxy->memory -= session->memory;
    proxy->sessions[session->slot] = NULL;
    proxy->session_count--;
    free(session);
    proxy->on_session_end(proxy);
}

struct session *session_find(struct proxy *proxy, uint64_t id)
{
    struct session *session = proxy->sessions[id % MAX_SESSIONS];
    return session && session->exchange.id == id ? session : NULL;
}

static void accept_connect(struct session *session)
{
    if (session->exchange.kind == PORTERO__ASK__KIND__CONNECT)
        buf_add_text(&session->client.out, "HTTP/1.1 200 Connection established\r\n\r\n");
}

static void inspect(struct session *session, const Portero__Verdict *verdict)
{
    accept_connect(session);
    url_free(&session->origin);
    session->origin = session->exchange.url;
    session->exchange.url = (struct url){0};
    session->via = VIA_CONNECT;
    session->unrecorded_connect = !verdict->known_host;
    exchange_next(session, true);
    session->phase = PHASE_SNIFF;
    /* In some protocols the server speaks first, and their clients would wait for ever. */
    if (session->unrecorded_connect)
        session_set_deadline(session, UNUSED_CONNECT_SECONDS);
}

static void follow_verdict(struct session *session, const Portero__Verdict *verdict, int *far)
{
    struct proxy *proxy = session->proxy;
    struct exchange *exchange = &session->exchange;

    exchange->with_person = verdict->action == PORTERO__VERDICT__ACTION__WAIT;
    switch (verdict->action) {
    case PORTERO__VERDICT__ACTION__WAIT:
        break;
    case PORTERO__VERDICT__ACTION__GATHER:
        exchange->id = 0;
        exchange->previewed = true;
        exchange->show = verdict->show;
        exchange->keyless = verdict->keyless;
        session->phase = PHASE_GATHER;
        break;
    case PORTERO__VERDICT__ACTION__INSPECT:
        inspect(session, verdict);
        break;
    case PORTERO__VERDICT__ACTION__FORWARD:
        forward_begin(session, verdict);
        break;
    case PORTERO__VERDICT__ACTION__TUNNEL:
        upstream_free(session->upstream);
        session->upstream = verdict->route ? upstream_dial(verdict->route, proxy->resolver,
                                                           proxy->tls, session_waker(session))
                                           : upstream_adopt(take_fd(far), session_waker(session));
        session->phase = PHASE_DIAL;
        break;
    default:
        exchange_refuse(session, verdict);
    }
}

/* Takes `far`, which may be -1. */
void session_take_verdict(struct session *session, const Portero__Verdict *verdict, int far)
{
    Portero__Verdict chained = *verdict;
    Portero__Route route;
    struct fault fault;

    if (verdict->route) {
        route = *verdict->route;
        chained.route = &route;
    }
    if (chained.route && chain_apply(session->proxy->chain, chained.route, &fault) < 0)
        exchange_fail(session, fault.text);
    else
        follow_verdict(session, &chained, &far);
    close_fd(&far);
}

static bool sniff(struct session *session)
{
    struct stream *client = &session->client;

    if (stream_unsent(client))
        return false;
    bool moved = session_read_ahead(session);
    if (!client->in.length && !client->ended)
        return moved;
    session->origin.tls = client->in.length && client->in.data[0] == TLS_HANDSHAKE;
    if (session->origin.tls)
        stream_start_tls(client, tls_accept(session->proxy->tls, session->origin.host));
    session->phase = PHASE_HEAD;
    return true;
}

bool session_read_ahead(struct session *session)
{
    return stream_fill(&session->client, MIN(HTTP_MAX_HEAD, memory_window(session)));
}

static bool dial(struct session *session)
{
    struct upstream *upstream = session->upstream;
    bool moved = upstream_advance(upstream);

    if (upstream->state < UPSTREAM_READY)
        return session_read_ahead(session) || moved;
    if (upstream->state != UPSTREAM_READY) {
        AUTO_FREE char *problem = take_pointer(&upstream->problem);
        bool forbidden = upstream->state == UPSTREAM_FORBIDDEN;

        upstream_free(take_pointer(&session->upstream));
        if (forbidden)
            exchange_object(session, PORTERO__ASK__OBJECTION__ADDRESS, problem);
        else
            exchange_fail(session, problem);
    } else if (session->exchange.kind == PORTERO__ASK__KIND__REQUEST) {
        forward_send(session);
    } else {
        Portero__Progress progress = PORTERO__PROGRESS__INIT;

        progress.connected = true;
        if (session->via == VIA_JOIN)
            exchange_report(session, &progress);
        accept_connect(session);
        session->phase = PHASE_RELAY;
    }
    return true;
}

/* All that `from` will ever say has been passed on, or never can be. */
static bool is_drained(const struct stream *from, const struct stream *to)
{
    return to->shut || to->write_failed ||
           (from->read_error && !from->in.length && !stream_unsent(to));
}

static bool relay(struct session *session)
{
    struct stream *client = &session->client, *server = &session->upstream->stream;
    bool moved = stream_relay(client, server, RELAY_COPY, memory_window(session));

    moved |= stream_relay(server, client, RELAY_SPLICE, memory_window(session));
    if (moved)
        session->stalled_seconds = 0;
    session->exchange.bytes = server->received;

    bool sent_all = is_drained(client, server), got_all = is_drained(server, client);
    if (got_all && server->read_error) {
        session_cut(session, "the server reset the connection");
    } else if (sent_all && (got_all || client->read_error || session->proxy->finishing ||
                            session->client_closed || stream_hung_up(client))) {
        if (client->read_error)
            stream_reset_on_close(server);
        exchange_report_done(session, NULL);
        session->phase = PHASE_CLOSED;
    } else if (client->write_failed && client->ended && !moved && !stream_unsent(server)) {
        session->phase = PHASE_CLOSED;
    }
    return moved;
}

/* Closing with unread input would reset the connection, and the client might lose the reply. */
static bool close_gently(struct session *session)
{
    struct stream *client = &session->client;
    bool moved = stream_fill(client, memory_window(session));

    buf_truncate(&client->in, 0);
    if (stream_unsent(client))
        return moved;
    if (session->broke_off) {
        session_cut(session, NULL);
    } else if (client->ended) {
        stream_shut(client);
        session->phase = PHASE_CLOSED;
    } else if (!client->shut) {
        stream_shut(client);
        session_set_deadline(session, CLOSING_SECONDS);
    }
    return moved;
}

/* A client may shut its sending side and still want its answer, so only one that closed has left.
 * One that writes and closes at once is not checked until a second later, by when its request is
 * usually on its way. What was written to a permitted tunnel is delivered first. */
static bool client_left(struct session *session)
{
    const struct stream *client = &session->client;
    const struct exchange *exchange = &session->exchange;

    if (session->phase == PHASE_RELAY)
        return false;
    if (client->write_failed || client->read_error)
        return true;
    bool has_delivery = exchange->kind != PORTERO__ASK__KIND__REQUEST && exchange->id &&
                        client->in.length && !exchange->with_person;
    if (session->proxy->finishing)
        return !has_delivery;
    if (!exchange->id || has_delivery)
        return false;
    if (client->ended &&
        (exchange->sent || exchange->with_person || client->tls || session->via == VIA_PASS))
        check_client(session);
    return session->client_closed;
}

/* No event tells of a close that follows a half-close, or that waits behind input not yet read. */
static void wait_for_events(struct session *session)
{
    const struct stream *client = &session->client;

    if (session->exchange.id && (client->ended || client->can_read) &&
        !evtimer_pending(session->recheck, NULL))
        evtimer_add(session->recheck, &(struct timeval){.tv_sec = 1});
    memory_trim(session);
}

void session_advance(void *argument)
{
    static bool (*const steps[])(struct session *) = {
        [PHASE_SNIFF] = sniff,
        [PHASE_HEAD] = request_read_head,
        [PHASE_GATHER] = request_gather,
        [PHASE_ASK] = session_read_ahead,
        [PHASE_DIAL] = dial,
        [PHASE_FORWARD] = forward_step,
        [PHASE_RELAY] = relay,
        [PHASE_CLOSING] = close_gently,
    };
    struct session *session = argument;

    for (int turn = 0; session->phase != PHASE_CLOSED; turn++) {
        if (turn == STEPS_PER_TURN) {
            evtimer_add(session->again, &(struct timeval){0});
            return;
        }
        bool moved = steps[session->phase](session);

        memory_count(session);
        /* Writing only once the step stalls puts a head and a short body in one packet. */
        if (moved || session->phase == PHASE_CLOSED ||
            (!session->held && stream_flush(&session->client)))
            continue;
        if (!client_left(session)) {
            wait_for_events(session);
            return;
        }
        session->phase = PHASE_CLOSED;
    }
    session_free(session);
}
