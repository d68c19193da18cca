#include "broker/workers/proxy/upstream.h"

#include <openssl/err.h>

#include "broker/shared/url.h"
#include "proto/wire.h"

enum {
    NEXT_ADDRESS_SECONDS = 3, /* before giving up on an address that has a successor */
    STEP_SECONDS = 30,
};

static bool is_proxied(const struct upstream *upstream)
{
    return *upstream->route->proxy_host;
}

static char *host_and_port(char *host, uint32_t port)
{
    return url_authority(&(struct url){.host = host, .port = (uint16_t)port});
}

static void enter(struct upstream *upstream, enum upstream_state state, int seconds)
{
    upstream->state = state;
    if (seconds)
        evtimer_add(upstream->timer, &(struct timeval){.tv_sec = seconds});
    else
        evtimer_del(upstream->timer);
}

static void give_up(struct upstream *upstream, const char *doing, const char *cause)
{
    const Portero__Route *route = upstream->route;
    bool proxy = is_proxied(upstream) && upstream->state != UPSTREAM_SECURING;
    AUTO_FREE char *peer = proxy ? host_and_port(route->proxy_host, route->proxy_port)
                                 : host_and_port(route->host, route->port);

    upstream->problem =
        xformat("cannot %s %s%s: %s", doing, proxy ? "the upstream proxy " : "", peer, cause);
    stream_close(&upstream->stream);
    enter(upstream, UPSTREAM_FAILED, 0);
}

/* Connecting a datagram socket sends nothing, and shows which address the kernel would send from.
 * To a secondary IPv4 address it sends from the primary one, so those are offered as a multicast
 * interface: only a local address is accepted, even where ip_nonlocal_bind lets any be bound. */
static enum address_class classify_here(const struct address *address)
{
    enum address_class class = address_classify(address);
    union socket_address far, near;
    socklen_t far_size = address_to_socket(address, 9, &far), near_size = sizeof(near);
    struct address own;

    if (class == ADDRESS_THIS_MACHINE)
        return class;
    AUTO_CLOSE int probe = socket(far.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return ADDRESS_THIS_MACHINE;
    if (far.any.sa_family == AF_INET && setsockopt(probe, IPPROTO_IP, IP_MULTICAST_IF,
                                                   &far.v4.sin_addr, sizeof(far.v4.sin_addr)) == 0)
        return ADDRESS_THIS_MACHINE;
    if (connect(probe, &far.any, far_size) == 0 && getsockname(probe, &near.any, &near_size) == 0 &&
        address_from_socket(&own, &near.any) && memcmp(&own, address, sizeof(own)) == 0)
        return ADDRESS_THIS_MACHINE;
    return class;
}

/* `error` is what went wrong with the address before. */
static void connect_next(struct upstream *upstream, int error)
{
    const Portero__Route *route = upstream->route;
    uint16_t port = (uint16_t)(is_proxied(upstream) ? route->proxy_port : route->port);

    stream_close(&upstream->stream);
    while (upstream->tried < upstream->answer.count) {
        union socket_address to;
        socklen_t size =
            address_to_socket(&upstream->answer.addresses[upstream->tried++], port, &to);
        AUTO_CLOSE int fd = socket(to.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

        if (fd >= 0 && (connect(fd, &to.any, size) == 0 || errno == EINPROGRESS)) {
            setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
            stream_open(&upstream->stream, take_fd(&fd), upstream->waker);
            enter(upstream, UPSTREAM_CONNECTING,
                  upstream->tried < upstream->answer.count ? NEXT_ADDRESS_SECONDS : STEP_SECONDS);
            return;
        }
        error = error ? error : errno;
    }
    give_up(upstream, "connect to", strerror(error));
}

static void take_answer(struct upstream *upstream, const struct answer *answer)
{
    char text[INET6_ADDRSTRLEN];

    for (const struct address *at = answer->addresses; at < answer->addresses + answer->count; at++)
        if (is_proxied(upstream) || address_permitted(upstream->route, at, classify_here(at)))
            upstream->answer.addresses[upstream->answer.count++] = *at;
    if (upstream->answer.count) {
        connect_next(upstream, 0);
    } else if (answer->count) {
        address_text(&answer->addresses[0], text);
        upstream->problem = xstrdup(text);
        enter(upstream, UPSTREAM_FORBIDDEN, 0);
    } else {
        give_up(upstream, "find the address of", answer->problem);
    }
}

static void on_answer(void *context, const struct answer *answer)
{
    struct upstream *upstream = context;

    upstream->lookup = NULL;
    take_answer(upstream, answer);
    upstream->waker.wake(upstream->waker.owner);
}

static void on_timeout(int fd UNUSED, short what UNUSED, void *argument)
{
    struct upstream *upstream = argument;

    if (upstream->state == UPSTREAM_CONNECTING)
        connect_next(upstream, ETIMEDOUT);
    else
        give_up(upstream, "get an answer from", strerror(ETIMEDOUT));
    upstream->waker.wake(upstream->waker.owner);
}

static void secure(struct upstream *upstream)
{
    if (!*upstream->route->tls_name) {
        enter(upstream, UPSTREAM_READY, 0);
        return;
    }
    stream_start_tls(&upstream->stream, tls_connect(upstream->tls, upstream->route->tls_name));
    enter(upstream, UPSTREAM_SECURING, STEP_SECONDS);
}

static void ask_proxy(struct upstream *upstream)
{
    const Portero__Route *route = upstream->route;
    AUTO_FREE char *target = host_and_port(route->host, route->port);
    struct buf *out = &upstream->stream.out;

    buf_format(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target, target);
    if (*route->proxy_authorization)
        http_add_header(out, "Proxy-Authorization", route->proxy_authorization);
    buf_add_text(out, "\r\n");
    http_expect_reply(&upstream->proxy_reply, true);
    enter(upstream, UPSTREAM_PROXYING, STEP_SECONDS);
}

static bool finish_connecting(struct upstream *upstream)
{
    int error = 0;

    if (!upstream->stream.can_write)
        return false;
    if (getsockopt(upstream->stream.fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(int)}) <
        0)
        error = errno;
    if (error)
        connect_next(upstream, error);
    else if (upstream->route->proxy_tunnel)
        ask_proxy(upstream);
    else
        secure(upstream);
    return true;
}

static bool finish_proxying(struct upstream *upstream)
{
    struct stream *stream = &upstream->stream;
    struct http_message *reply = &upstream->proxy_reply;
    bool moved = stream_flush(stream);

    moved |= stream_fill(stream, HTTP_MAX_HEAD);
    http_read_head(reply, &stream->in);
    if (reply->has_head && reply->status / 100 == 2) {
        secure(upstream);
    } else if (reply->has_head) {
        AUTO_FREE char *cause = xformat("it answered with status %d", reply->status);
        give_up(upstream, "pass", cause);
    } else if (reply->problem || stream->ended) {
        give_up(upstream, "pass", "it gave no HTTP reply");
    }
    return moved || upstream->state != UPSTREAM_PROXYING;
}

static bool finish_securing(struct upstream *upstream)
{
    SSL *tls = upstream->stream.tls;

    ERR_clear_error();
    int error = SSL_get_error(tls, SSL_do_handshake(tls));
    long verified = SSL_get_verify_result(tls);
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return false;
    if (verified != X509_V_OK) {
        AUTO_FREE char *cause = xformat("%s. If it has a private CA, name that with --cacert",
                                        X509_verify_cert_error_string(verified));
        give_up(upstream, "verify the certificate of", cause);
    } else if (error != SSL_ERROR_NONE || !SSL_get0_peer_certificate(tls)) {
        give_up(upstream, "speak TLS with", reason ? reason : "it closed the connection");
    } else {
        enter(upstream, UPSTREAM_READY, 0);
    }
    return true;
}

bool upstream_advance(struct upstream *upstream)
{
    switch (upstream->state) {
    case UPSTREAM_CONNECTING:
        return finish_connecting(upstream);
    case UPSTREAM_PROXYING:
        return finish_proxying(upstream);
    case UPSTREAM_SECURING:
        return finish_securing(upstream);
    default:
        return false;
    }
}

struct upstream *upstream_dial(const Portero__Route *route, struct resolver *resolver,
                               struct tls *tls, struct waker waker)
{
    struct upstream *upstream = xcalloc(1, sizeof(*upstream));
    struct buf *packed = &upstream->packed_route;
    const char *host = *route->proxy_host ? route->proxy_host : route->host;
    struct answer answer;

    *upstream = (struct upstream){
        .waker = waker,
        .tls = tls,
        .packed_route = BUF(MIB),
        .timer = evtimer_new(waker.base, on_timeout, upstream),
    };
    if (!upstream->timer || !wire_pack(packed, &route->base) ||
        !(upstream->route = portero__route__unpack(NULL, packed->length - 4, packed->data + 4)))
        die("out of memory");
    if (lookup_locally(host, &answer))
        take_answer(upstream, &answer);
    else
        upstream->lookup = lookup_start(resolver, host, on_answer, upstream);
    return upstream;
}

struct upstream *upstream_adopt(int fd, struct waker waker)
{
    struct upstream *upstream = xcalloc(1, sizeof(*upstream));

    upstream->state = UPSTREAM_READY;
    stream_open(&upstream->stream, fd, waker);
    return upstream;
}

bool upstream_follows(const struct upstream *upstream, const Portero__Route *route)
{
    AUTO_BUF struct buf packed = BUF(MIB);

    return wire_pack(&packed, &route->base) && packed.length == upstream->packed_route.length &&
           memcmp(packed.data, upstream->packed_route.data, packed.length) == 0;
}

void upstream_free(struct upstream *upstream)
{
    if (!upstream)
        return;
    lookup_cancel(upstream->lookup);
    if (upstream->timer)
        event_free(upstream->timer);
    stream_close(&upstream->stream);
    http_free(&upstream->proxy_reply);
    buf_free(&upstream->packed_route);
    wire_free(&upstream->route);
    free(upstream->problem);
    free(upstream);
}
