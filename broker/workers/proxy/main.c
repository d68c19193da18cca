/* portero-proxy: carries a run's network traffic. It parses what capsules and servers send, and so
 * it holds no grant, no store and no host files: it asks the broker about every request. */
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "broker/shared/worker_limits.h"
#include "broker/workers/proxy/names.h"
#include "proto/io.h"
#include "proto/lockdown.h"

enum {
    SPARE_FDS = 256,                 /* for listeners, lookups and what the broker sends */
    MAX_MEMORY = 1024 * 1024 * 1024, /* all of it; memory.c bounds the buffers well below */
    ACCEPTS_PER_TURN = 32,
    FINISH_SECONDS = 3, /* for tunnels to deliver what a capsule wrote last */
};

struct listener {
    LIST_ENTRY(listener) link;
    struct proxy *proxy;
    struct event *event;
    uint32_t capsule;
    enum via via;
    char *address, *target;
    uint16_t port;
};

static void tell(struct proxy *proxy, Portero__FromProxy__BodyCase what)
{
    Portero__FromProxy message = PORTERO__FROM_PROXY__INIT;

    message.body_case = what;
    batch_add(&proxy->broker, &message.base, NULL, 0);
}

static void on_connection(int fd, short what UNUSED, void *argument)
{
    struct listener *listener = argument;
    struct proxy *proxy = listener->proxy;

    for (int turn = 0; turn < ACCEPTS_PER_TURN; turn++) {
        if (proxy->session_count >= proxy->session_limit) {
            event_del(listener->event); /* the rest wait in its queue */
            return;
        }
        int client = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client < 0)
            return;
        struct session *session = session_new(proxy, listener->capsule, listener->via, client);
        if (listener->via == VIA_WEB)
            session->origin =
                (struct url){.host = xstrdup(listener->address), .port = listener->port};
        if (listener->via == VIA_TUNNEL)
            exchange_ask_tunnel(session, PORTERO__ASK__KIND__TUNNEL, listener->target);
    }
}

static void tell_if_finished(void *argument)
{
    struct proxy *proxy = argument;

    if (proxy->finishing && !proxy->session_count && taps_are_idle())
        tell(proxy, PORTERO__FROM_PROXY__BODY_FINISHED);
}

static void on_session_end(struct proxy *proxy)
{
    struct listener *listener;

    if (proxy->session_count + 1 == proxy->session_limit)
        LIST_FOREACH (listener, &proxy->listeners, link)
            event_add(listener->event, NULL);
    tell_if_finished(proxy);
}

static void add_listener(struct proxy *proxy, const Portero__ProxyListener *asked, int fd)
{
    struct listener *listener = xcalloc(1, sizeof(*listener));

    *listener = (struct listener){
        .proxy = proxy,
        .event = event_new(proxy->base, fd, EV_READ | EV_PERSIST, on_connection, listener),
        .capsule = asked->capsule,
        .via = asked->kind == PORTERO__PROXY_LISTENER__KIND__WEB      ? VIA_WEB
               : asked->kind == PORTERO__PROXY_LISTENER__KIND__TUNNEL ? VIA_TUNNEL
                                                                      : VIA_PROXY,
        .address = xstrdup(asked->address),
        .target = xstrdup(asked->target),
        .port = (uint16_t)asked->port,
    };
    if (!listener->event || event_add(listener->event, NULL) < 0)
        die("cannot watch a listener");
    LIST_INSERT_HEAD(&proxy->listeners, listener, link);
}

static void remove_listeners(struct proxy *proxy, uint32_t capsule)
{
    for (struct listener *listener = LIST_FIRST(&proxy->listeners), *next; listener;
         listener = next) {
        int fd = event_get_fd(listener->event);

        next = LIST_NEXT(listener, link);
        if (listener->capsule != capsule)
            continue;
        on_connection(fd, EV_READ, listener); /* what came in last still counts */
        LIST_REMOVE(listener, link);
        event_free(listener->event);
        close(fd);
        free(listener->address);
        free(listener->target);
        free(listener);
    }
}

/* The capsule has ended, and every client in it. Each session acts on that at its next check. */
static void forget_clients(struct proxy *proxy, uint32_t capsule)
{
    peers_remove_table(&proxy->socket_tables, capsule);
    for (size_t slot = 0; slot < MAX_SESSIONS; slot++)
        if (proxy->sessions[slot] && proxy->sessions[slot]->capsule == capsule)
            proxy->sessions[slot]->capsule_ended = true;
}

static void take_pass(struct proxy *proxy, const Portero__ProxyPass *pass, int fd)
{
    struct session *session = session_new(proxy, pass->capsule, VIA_PASS, fd);
    struct fault fault;

    if (!session)
        return;
    session->ticket = pass->ticket;
    if (url_parse(&session->origin, pass->url, &fault) < 0)
        session->origin = (struct url){0};
}

static void join(struct proxy *proxy, const Portero__Verdict *verdict, struct wire_fds *fds)
{
    struct session *session = session_new(proxy, verdict->capsule, VIA_JOIN, wire_fds_take(fds, 0));
    struct session none = {.proxy = proxy, .exchange.id = verdict->id};

    if (!session) {
        exchange_report_done(&none, "the run has too many open connections");
        return;
    }
    session->exchange.id = verdict->id;
    session->exchange.kind = PORTERO__ASK__KIND__TUNNEL;
    session->exchange.target = xstrdup(verdict->target);
    session_take_verdict(session, verdict, wire_fds_take(fds, 1));
    session_advance(session);
}

static void cut(struct proxy *proxy, const Portero__ProxyCut *which)
{
    if (which->private_read)
        taps_mark_private();
    for (size_t slot = 0; slot < MAX_SESSIONS; slot++) {
        struct session *session = proxy->sessions[slot];

        if (!session)
            continue;
        for (size_t i = 0; i < which->n_ids; i++)
            if (session->exchange.id == which->ids[i])
                session_cut(session, "it was cut");
        /* Even the moment at which a kept connection closes could tell its server something. */
        if (session->phase < PHASE_DIAL || session->phase == PHASE_CLOSING)
            upstream_free(take_pointer(&session->upstream));
        session_advance(session);
    }
    tell(proxy, PORTERO__FROM_PROXY__BODY_CUT_DONE);
}

static void finish(struct proxy *proxy)
{
    proxy->finishing = true;
    tell_if_finished(proxy);
    for (size_t slot = 0; slot < MAX_SESSIONS; slot++) {
        struct session *session = proxy->sessions[slot];

        if (!session)
            continue;
        session->client.can_read = true;
        session_set_deadline(session, FINISH_SECONDS);
        session_advance(session);
    }
}

static void take_message(struct proxy *proxy, const Portero__ToProxy *message, struct wire_fds *fds)
{
    struct session *session;

    for (size_t i = 0; i < fds->count; i++)
        if (set_nonblocking(fds->fd[i]) < 0)
            die("cannot use a socket: %s", strerror(errno));
    switch (message->body_case) {
    case PORTERO__TO_PROXY__BODY_LISTENER:
        if (message->listener->kind == PORTERO__PROXY_LISTENER__KIND__NAMES)
            names_open(proxy, message->listener->capsule, wire_fds_take(fds, 0));
        else
            add_listener(proxy, message->listener, wire_fds_take(fds, 0));
        if (fds->count > 1)
            peers_add_table(&proxy->socket_tables, message->listener->capsule,
                            wire_fds_take(fds, 1));
        break;
    case PORTERO__TO_PROXY__BODY_CLOSE_LISTENERS:
        remove_listeners(proxy, message->close_listeners);
        names_close(proxy, message->close_listeners);
        forget_clients(proxy, message->close_listeners);
        break;
    case PORTERO__TO_PROXY__BODY_PASS:
        take_pass(proxy, message->pass, wire_fds_take(fds, 0));
        break;
    case PORTERO__TO_PROXY__BODY_VERDICT:
        if ((session = session_find(proxy, message->verdict->id))) {
            session_take_verdict(session, message->verdict, wire_fds_take(fds, 0));
            session_advance(session);
        } else {
            names_take_verdict(proxy, message->verdict);
        }
        break;
    case PORTERO__TO_PROXY__BODY_JOIN:
        join(proxy, message->join, fds);
        break;
    case PORTERO__TO_PROXY__BODY_CUT:
        cut(proxy, message->cut);
        break;
    case PORTERO__TO_PROXY__BODY_TAP:
        taps_connect(proxy->base, wire_fds_take(fds, 0), tell_if_finished, proxy);
        break;
    case PORTERO__TO_PROXY__BODY_SYNC_TAP:
        taps_sync();
        break;
    case PORTERO__TO_PROXY__BODY_FINISH:
        finish(proxy);
        break;
    default:
        die("the broker sent an unknown message");
    }
}

static void on_message(void *proxy, const void *incoming, struct wire_fds *fds)
{
    const Portero__ToProxyBatch *batch = incoming;

    for (size_t i = 0; i < batch->n_items; i++)
        take_message(proxy, batch->items[i], fds);
}

/* A page is with the broker before its reader can act on it. */
static void release_pages(void *owner)
{
    struct proxy *proxy = owner;

    if (proxy->broker.count || channel_backlog(proxy->broker.channel))
        return;
    for (size_t slot = 0, left = proxy->session_count; left && slot < MAX_SESSIONS; slot++) {
        struct session *session = proxy->sessions[slot];

        left -= session != NULL;
        if (session && session->held) {
            session->held = false;
            session_advance(session);
        }
    }
}

static void on_close(void *owner UNUSED, const char *problem)
{
    if (problem)
        die("the proxy lost its broker: %s", problem);
    _exit(0);
}

static void lock_down(void)
{
    static const int calls[] = {
        /* Connections. */
        SCMP_SYS(socket), SCMP_SYS(connect), SCMP_SYS(accept4), SCMP_SYS(getsockname),
        SCMP_SYS(getpeername), SCMP_SYS(getsockopt), SCMP_SYS(setsockopt), SCMP_SYS(pipe2),
        SCMP_SYS(splice),
        /* The resolver, with its threads and settings; the system's certificates. */
        SCMP_SYS(sendto), SCMP_SYS(sendmmsg), SCMP_SYS(uname), SCMP_SYS(clone), SCMP_SYS(rseq),
        SCMP_SYS(set_robust_list), SCMP_SYS(sched_getaffinity), SCMP_SYS(openat),
        SCMP_SYS(newfstatat), SCMP_SYS(access), SCMP_SYS(faccessat), SCMP_SYS(getuid),
        SCMP_SYS(geteuid), SCMP_SYS(getgid), SCMP_SYS(getegid)};

    worker_limit_memory(MAX_MEMORY);
    lockdown_capabilities(NULL, 0);
    worker_narrow_network_syscalls();
    lockdown_syscalls(calls, COUNT(calls));
}

/* Each session needs two descriptors. */
static size_t raise_session_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        die("cannot read the limit on open files: %s", strerror(errno));
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur < 2 * SPARE_FDS)
        die("the proxy needs a limit of at least %d open files", 2 * SPARE_FDS);
    size_t sessions = (limit.rlim_cur - SPARE_FDS) / 2;
    return sessions < MAX_SESSIONS ? sessions : MAX_SESSIONS;
}

static int make_authority(void)
{
    AUTO_BUF struct buf pem = BUF(64 * KIB);
    Portero__FromProxy message = PORTERO__FROM_PROXY__INIT;

    tls_make_authority(&pem);
    message.body_case = PORTERO__FROM_PROXY__BODY_AUTHORITY;
    message.authority = (char *)buf_text(&pem);
    return wire_send(WORKER_SOCKET_FD, &message.base, NULL, 0) < 0 ? EXIT_PORTERO : 0;
}

int main(void)
{
    static const struct channel_type from_broker = {
        .incoming = &portero__to_proxy_batch__descriptor,
        .max_size = 16 * MIB,
        .max_fds = 2,
        .on_message = on_message,
        .on_close = on_close,
        .on_drain = release_pages,
    };
    static struct proxy proxy = {.on_session_end = on_session_end, .broker.on_sent = release_pages};
    struct wire_fds fds = {0};

    lockdown_memory();
    prctl(PR_SET_NAME, "portero-proxy"); /* it was started from a descriptor */
    mallopt(M_ARENA_MAX, 1);
    proxy.session_limit = raise_session_limit();
    if (!(proxy.base = event_base_new()))
        die("cannot set up the proxy's event loop");
    proxy.resolver = resolver_new(proxy.base);
    lock_down();

    Portero__ToProxy *first =
        wire_receive(WORKER_SOCKET_FD, &portero__to_proxy__descriptor, from_broker.max_size, &fds);
    if (first && first->body_case == PORTERO__TO_PROXY__BODY_MAKE_AUTHORITY)
        return make_authority();
    if (!first || first->body_case != PORTERO__TO_PROXY__BODY_SETUP)
        return EXIT_PORTERO;
    proxy.tls =
        tls_new(first->setup->authority, first->setup->cacert.data, first->setup->cacert.len);
    proxy.chain = chain_new(first->setup->proxy_variables, first->setup->n_proxy_variables);
    proxy.rules = leak_rules_new(wire_fds_take(&fds, 0));
    wire_free(&first);
    batch_open(&proxy.broker, proxy.base, WORKER_SOCKET_FD, &from_broker, &proxy);
    return event_base_dispatch(proxy.base) < 0 ? EXIT_PORTERO : 0;
}
