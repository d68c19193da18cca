/* Connections: each is read, waits for its answer, is written to, and is drained. Every stage but
 * the wait has a deadline, and portero-serve bounds that one. */
#include <sys/socket.h>

#include "tools/console/console/console.h"

enum {
    MAX_VISITORS = 64,
    READ_SECONDS = 10,
    WRITE_SECONDS = 30,
    DRAIN_SECONDS = 5,
    PATIENCE_MS = 1000,
};

enum stage {
    STAGE_READ,
    STAGE_WAIT,
    STAGE_WRITE,
    STAGE_DRAIN, /* closing with unread bytes would reset the connection, and lose the answer */
};

struct visitor {
    TAILQ_ENTRY(visitor) link;
    uint64_t id;
    int64_t since_ms;
    int socket;
    enum stage stage;
    struct event *ready, *deadline;
    struct visit visit;
    struct buf out;
    size_t sent;
};

static struct {
    struct event_base *base;
    struct event *listener, *retry;
    struct channel *keeper;
    char *const *hosts;
    TAILQ_HEAD(, visitor) visitors; /* oldest first */
    size_t count;
    uint64_t last_id;
} server;

static const char fixed_headers[] =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "Cross-Origin-Opener-Policy: same-origin\r\n"
    "Cross-Origin-Resource-Policy: same-origin\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "X-Frame-Options: DENY\r\n"
    "Referrer-Policy: same-origin\r\n"
    "Cache-Control: no-store\r\n"
    "Connection: close\r\n";

static const char *status_name(enum status status)
{
    switch (status) {
    case STATUS_OK:
        return "OK";
    case STATUS_BAD_REQUEST:
        return "Bad Request";
    case STATUS_NO_TOKEN:
        return "Unauthorized";
    case STATUS_FORBIDDEN:
        return "Forbidden";
    case STATUS_NOT_FOUND:
        return "Not Found";
    case STATUS_WRONG_METHOD:
        return "Method Not Allowed";
    case STATUS_TOO_SLOW:
        return "Request Timeout";
    case STATUS_CONFLICT:
        return "Conflict";
    case STATUS_BODY_TOO_LARGE:
        return "Content Too Large";
    case STATUS_HEAD_TOO_LARGE:
        return "Request Header Fields Too Large";
    default:
        return "Internal Server Error";
    }
}

static void visitor_free(struct visitor *visitor)
{
    TAILQ_REMOVE(&server.visitors, visitor, link);
    server.count--;
    event_free(visitor->ready);
    event_free(visitor->deadline);
    close(visitor->socket);
    visit_free(&visitor->visit);
    buf_free(&visitor->out);
    free(visitor);
    event_add(server.listener, NULL);
}

static void on_ready(int socket, short what, void *argument);

static void visitor_enter(struct visitor *visitor, enum stage stage, int seconds)
{
    short what = (short)(EV_PERSIST | (stage == STAGE_WRITE ? EV_WRITE : EV_READ));

    visitor->stage = stage;
    event_del(visitor->ready);
    event_del(visitor->deadline);
    if (stage == STAGE_WAIT)
        return;
    if (event_assign(visitor->ready, server.base, visitor->socket, what, on_ready, visitor) < 0 ||
        event_add(visitor->ready, NULL) < 0 ||
        event_add(visitor->deadline, &(struct timeval){.tv_sec = seconds}) < 0)
        die("cannot watch a connection");
}

static void visitor_answer(struct visitor *visitor, const struct routed *answer)
{
    struct buf *out = &visitor->out;

    buf_format(out, "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n%s",
               answer->status, status_name(answer->status),
               answer->media_type ? answer->media_type : "application/json", answer->body.length,
               fixed_headers);
    if (answer->allow)
        buf_format(out, "Allow: %s\r\n", answer->allow);
    if (answer->status == STATUS_NO_TOKEN)
        buf_add_text(out, "WWW-Authenticate: Bearer realm=\"portero\"\r\n");
    buf_add_text(out, "\r\n");
    if (!equal(visitor->visit.method, "HEAD"))
        buf_add(out, answer->body.data, answer->body.length);
    visitor_enter(visitor, STAGE_WRITE, WRITE_SECONDS);
}

static void visitor_route(struct visitor *visitor)
{
    struct routed routed;

    route_visit(&visitor->visit, server.hosts, &routed);
    if (routed.query.kind) {
        routed.query.id = visitor->id;
        channel_send(server.keeper, &routed.query.base, NULL, 0);
        visitor_enter(visitor, STAGE_WAIT, 0);
    } else {
        visitor_answer(visitor, &routed);
    }
    routed_free(&routed);
    visit_free(&visitor->visit); /* the token is kept no longer than needed */
}

static void visitor_take(struct visitor *visitor, const char *bytes, size_t length)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    struct visit *visit = &visitor->visit;
    bool had_head = visit->head_done;

    visit_feed(visit, bytes, length);
    if (visit->complete || visit->problem)
        visitor_route(visitor);
    else if (visit->head_done && !had_head && visit->headers[VISIT_EXPECT] &&
             wire_write(visitor->socket, go_on, strlen(go_on), NULL, 0) != sizeof(go_on) - 1)
        visitor_free(visitor); /* a connection's first bytes always fit, so it is gone */
}

static void visitor_write(struct visitor *visitor)
{
    struct buf *out = &visitor->out;
    ssize_t sent = wire_write(visitor->socket, out->data + visitor->sent,
                              out->length - visitor->sent, NULL, 0);

    if (sent < 0 && errno != EAGAIN) {
        visitor_free(visitor);
    } else if (sent >= 0 && (visitor->sent += (size_t)sent) == out->length) {
        buf_free(out);
        shutdown(visitor->socket, SHUT_WR);
        visitor_enter(visitor, STAGE_DRAIN, DRAIN_SECONDS);
    }
}

static void on_ready(int socket, short what, void *argument)
{
    struct visitor *visitor = argument;
    char bytes[64 * 1024];

    if (what & EV_WRITE) {
        visitor_write(visitor);
        return;
    }
    ssize_t got = read(socket, bytes, sizeof(bytes));
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        visitor_free(visitor);
    else if (got > 0 && visitor->stage == STAGE_READ)
        visitor_take(visitor, bytes, (size_t)got);
    explicit_bzero(bytes, got > 0 ? (size_t)got : 0);
}

static void on_deadline(int socket UNUSED, short what UNUSED, void *argument)
{
    struct visitor *visitor = argument;

    if (visitor->stage != STAGE_READ || !visitor->visit.head_size) {
        visitor_free(visitor);
        return;
    }
    visitor->visit.problem = STATUS_TOO_SLOW;
    visitor->visit.why = "the request did not arrive within 10 seconds";
    visitor_route(visitor);
}

/* With every place taken, the oldest connection that has had a second to ask gives way, so idle
 * ones cannot lock the operator out. Until there is one, newcomers wait in the kernel's queue. */
static bool make_room(void)
{
    struct visitor *visitor;

    if (server.count < MAX_VISITORS)
        return true;
    TAILQ_FOREACH (visitor, &server.visitors, link) {
        if ((visitor->stage == STAGE_READ || visitor->stage == STAGE_DRAIN) &&
            clock_steady_ms() - visitor->since_ms >= PATIENCE_MS) {
            visitor_free(visitor);
            return true;
        }
    }
    return false;
}

static void on_retry(int socket UNUSED, short what UNUSED, void *argument UNUSED)
{
    event_add(server.listener, NULL);
}

static void on_listener(int listener, short what UNUSED, void *argument UNUSED)
{
    int socket = make_room() ? accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;

    if (socket < 0) {
        event_del(server.listener);
        event_add(server.retry, &(struct timeval){.tv_usec = 50000});
        return;
    }
    struct visitor *visitor = xcalloc(1, sizeof(*visitor));
    *visitor = (struct visitor){
        .id = ++server.last_id,
        .since_ms = clock_steady_ms(),
        .socket = socket,
        .ready = event_new(server.base, socket, EV_READ, on_ready, visitor),
        .deadline = evtimer_new(server.base, on_deadline, visitor),
        .out = BUF(SERVE_MAX_ANSWER + SERVE_MAX_HEAD),
    };
    if (!visitor->ready || !visitor->deadline)
        die("out of memory");
    visit_init(&visitor->visit);
    TAILQ_INSERT_TAIL(&server.visitors, visitor, link);
    server.count++;
    visitor_enter(visitor, STAGE_READ, READ_SECONDS);
}

static void on_answer(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__ConsoleAnswer *answer = message;
    struct routed routed = {
        .status = (enum status)answer->status,
        .body = {.data = answer->json.data, .length = answer->json.len},
    };
    struct visitor *visitor;

    TAILQ_FOREACH (visitor, &server.visitors, link)
        if (visitor->id == answer->id && visitor->stage == STAGE_WAIT)
            visitor_answer(visitor, &routed);
}

static void on_keeper_gone(void *owner UNUSED, const char *problem UNUSED)
{
    _exit(0);
}

void visitors_start(struct event_base *base, char *const *hosts)
{
    static const struct channel_type keeper = {
        .incoming = &portero__console_answer__descriptor,
        .max_size = SERVE_MAX_ANSWER + KIB,
        .on_message = on_answer,
        .on_close = on_keeper_gone,
    };

    server.base = base;
    server.hosts = hosts;
    TAILQ_INIT(&server.visitors);
    server.keeper = channel_new(base, SERVE_PEER_FD, &keeper, NULL);
    server.retry = evtimer_new(base, on_retry, NULL);
    server.listener = event_new(base, SERVE_LISTENER_FD, EV_READ | EV_PERSIST, on_listener, NULL);
    if (!server.retry || !server.listener || event_add(server.listener, NULL) < 0)
        die("cannot watch the listening socket");
}
