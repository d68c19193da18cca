/* Connections: each is read, waits for its answer, is written to, and is drained. Every stage but
 * the wait has a deadline, and portero-serve bounds that one. */
#include <inttypes.h>
#include <sys/socket.h>

#include "tools/console/console/console.h"

enum {
    MAX_CONNECTIONS = 64,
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

struct connection {
    TAILQ_ENTRY(connection) link;
    uint64_t id;
    int64_t since_ms;
    int socket;
    enum stage stage;
    struct event *ready, *deadline;
    struct http_request request;
    const char *media_type; /* of the answer that it waits for, if its path says */
    struct buf out;
    size_t sent;
};

static struct {
    struct event_base *base;
    struct event *listener, *retry;
    struct channel *serve;
    char *const *hosts;
    TAILQ_HEAD(, connection) connections; /* oldest first */
    size_t count;
    uint64_t last_id;
    int64_t started_ns; /* tells a page that another server has taken the place of its own */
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
    case STATUS_UNAVAILABLE:
        return "Service Unavailable";
    default:
        return "Internal Server Error";
    }
}

static void connection_free(struct connection *connection)
{
    TAILQ_REMOVE(&server.connections, connection, link);
    server.count--;
    event_free(connection->ready);
    event_free(connection->deadline);
    close(connection->socket);
    http_request_free(&connection->request);
    buf_free(&connection->out);
    free(connection);
    event_add(server.listener, NULL);
}

static void on_ready(int socket, short what, void *argument);

static void connection_enter(struct connection *connection, enum stage stage, int seconds)
{
    short what = (short)(EV_PERSIST | (stage == STAGE_WRITE ? EV_WRITE : EV_READ));

    connection->stage = stage;
    event_del(connection->ready);
    event_del(connection->deadline);
    if (stage == STAGE_WAIT)
        return;
    if (event_assign(connection->ready, server.base, connection->socket, what, on_ready,
                     connection) < 0 ||
        event_add(connection->ready, NULL) < 0 ||
        event_add(connection->deadline, &(struct timeval){.tv_sec = seconds}) < 0)
        die("cannot watch a connection");
}

static void connection_answer(struct connection *connection, const struct routed *answer)
{
    struct buf *out = &connection->out;

    buf_format(out, "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n%s",
               answer->status, status_name(answer->status),
               answer->media_type ? answer->media_type : "application/json", answer->body.length,
               fixed_headers);
    buf_format(out, "Portero-Started: %" PRId64 "\r\n", server.started_ns);
    if (answer->is_download)
        buf_add_text(out, "Content-Disposition: attachment; filename=report.html\r\n");
    if (answer->allow)
        buf_format(out, "Allow: %s\r\n", answer->allow);
    if (answer->status == STATUS_NO_TOKEN)
        buf_add_text(out, "WWW-Authenticate: Bearer realm=\"portero\"\r\n");
    buf_add_text(out, "\r\n");
    if (!equal(connection->request.method, "HEAD"))
        buf_add(out, answer->body.data, answer->body.length);
    connection_enter(connection, STAGE_WRITE, WRITE_SECONDS);
}

static void connection_route(struct connection *connection)
{
    struct routed routed;

    route_request(&connection->request, server.hosts, &routed);
    if (routed.query.kind) {
        routed.query.id = connection->id;
        connection->media_type = routed.media_type;
        channel_send(server.serve, &routed.query.base, NULL, 0);
        connection_enter(connection, STAGE_WAIT, 0);
    } else {
        connection_answer(connection, &routed);
    }
    routed_free(&routed);
    http_request_free(&connection->request); /* the token is kept no longer than needed */
}

static void connection_take(struct connection *connection, const char *bytes, size_t length)
{
    static const char interim[] = "HTTP/1.1 100 Continue\r\n\r\n";
    struct http_request *request = &connection->request;
    bool had_head = request->head_done;

    http_request_feed(request, bytes, length);
    if (request->complete || request->problem)
        connection_route(connection);
    else if (request->head_done && !had_head && request->headers[HEADER_EXPECT] &&
             wire_write(connection->socket, interim, strlen(interim), NULL, 0) !=
                 sizeof(interim) - 1)
        connection_free(connection); /* a connection's first bytes always fit, so it is gone */
}

static void connection_write(struct connection *connection)
{
    struct buf *out = &connection->out;
    ssize_t sent = wire_write(connection->socket, out->data + connection->sent,
                              out->length - connection->sent, NULL, 0);

    if (sent < 0 && errno != EAGAIN) {
        connection_free(connection);
    } else if (sent >= 0 && (connection->sent += (size_t)sent) == out->length) {
        buf_free(out);
        shutdown(connection->socket, SHUT_WR);
        connection_enter(connection, STAGE_DRAIN, DRAIN_SECONDS);
    }
}

static void on_ready(int socket, short what, void *argument)
{
    struct connection *connection = argument;
    char bytes[64 * 1024];

    if (what & EV_WRITE) {
        connection_write(connection);
        return;
    }
    ssize_t got = read(socket, bytes, sizeof(bytes));
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        connection_free(connection);
    else if (got > 0 && connection->stage == STAGE_READ)
        connection_take(connection, bytes, (size_t)got);
    explicit_bzero(bytes, got > 0 ? (size_t)got : 0);
}

static void on_deadline(int socket UNUSED, short what UNUSED, void *argument)
{
    struct connection *connection = argument;

    if (connection->stage != STAGE_READ || !connection->request.head_size) {
        connection_free(connection);
        return;
    }
    connection->request.problem = STATUS_TOO_SLOW;
    connection->request.why = "the request did not arrive within 10 seconds";
    connection_route(connection);
}

/* With every place taken, the oldest connection that has had a second to ask gives way, so idle
 * ones cannot lock the operator out. Until there is one, newcomers wait in the kernel's queue. */
static bool free_a_slot(void)
{
    struct connection *connection;

    if (server.count < MAX_CONNECTIONS)
        return true;
    TAILQ_FOREACH (connection, &server.connections, link) {
        if ((connection->stage == STAGE_READ || connection->stage == STAGE_DRAIN) &&
            clock_steady_ms() - connection->since_ms >= PATIENCE_MS) {
            connection_free(connection);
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
    int socket = free_a_slot() ? accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;

    if (socket < 0) {
        event_del(server.listener);
        event_add(server.retry, &(struct timeval){.tv_usec = 50000});
        return;
    }
    struct connection *connection = xcalloc(1, sizeof(*connection));
    *connection = (struct connection){
        .id = ++server.last_id,
        .since_ms = clock_steady_ms(),
        .socket = socket,
        .ready = event_new(server.base, socket, EV_READ, on_ready, connection),
        .deadline = evtimer_new(server.base, on_deadline, connection),
        .out = BUF(SERVE_MAX_ANSWER + SERVE_MAX_HEAD),
    };
    if (!connection->ready || !connection->deadline)
        die("out of memory");
    http_request_init(&connection->request);
    TAILQ_INSERT_TAIL(&server.connections, connection, link);
    server.count++;
    connection_enter(connection, STAGE_READ, READ_SECONDS);
}

static void on_answer(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__ConsoleAnswer *answer = message;
    struct routed routed = {
        .status = (enum status)answer->status,
        .body = {.data = answer->json.data, .length = answer->json.len},
    };
    struct connection *connection;

    if ((routed.is_download = answer->is_download))
        routed.media_type = "text/html; charset=utf-8";
    TAILQ_FOREACH (connection, &server.connections, link)
        if (connection->id == answer->id && connection->stage == STAGE_WAIT) {
            if (connection->media_type && routed.status == STATUS_OK)
                routed.media_type = connection->media_type;
            connection_answer(connection, &routed);
        }
}

static void on_serve_gone(void *owner UNUSED, const char *problem UNUSED)
{
    _exit(0);
}

void connections_start(struct event_base *base, char *const *hosts)
{
    static const struct channel_type serve = {
        .incoming = &portero__console_answer__descriptor,
        .max_size = SERVE_MAX_ANSWER + KIB,
        .on_message = on_answer,
        .on_close = on_serve_gone,
    };

    server.base = base;
    server.hosts = hosts;
    server.started_ns = clock_wall_ns();
    TAILQ_INIT(&server.connections);
    server.serve = channel_new(base, SERVE_PEER_FD, &serve, NULL);
    server.retry = evtimer_new(base, on_retry, NULL);
    server.listener = event_new(base, SERVE_LISTENER_FD, EV_READ | EV_PERSIST, on_listener, NULL);
    if (!server.retry || !server.listener || event_add(server.listener, NULL) < 0)
        die("cannot watch the listening socket");
}
