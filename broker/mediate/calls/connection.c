/* A capsule's broker socket. Everything that arrives here is the agent's, and is trusted in
 * nothing: who is asking is known from the listener alone. docs/protocol.md states the bounds. */
#include <sys/socket.h>

#include "broker/mediate/calls/connection.h"
#include "broker/mediate/mcp/mcp.h"
#include "proto/io.h"
#include "proto/json.h"

enum {
    PROTOCOL_VERSION = 1,
    MAX_REQUEST = 2 * 1024 * 1024,
    MAX_CONNECTIONS = 256, /* of one capsule; more wait to be accepted */
    MAX_OPEN_CALLS = 16,   /* of one connection; more wait to be read */
    /* Each of: open calls, unfinished requests, and unread replies. Others than the agent get a
     * quarter. */
    MAX_HELD_BYTES = 64 * 1024 * 1024,
    CONGESTED_AT = 128 * 1024,
    MAX_TOOL_LIST = 64 * 1024 * 1024,
};

/* A closed connection counts for as long as it has open calls, and keeps this alive. */
struct calls {
    LIST_ENTRY(calls) link; /* until its capsule ends */
    struct capsule *capsule;
    struct event *accepting; /* NULL once the capsule has ended */
    struct event *shedding;
    LIST_HEAD(, connection) connections; /* the open ones */
    size_t connection_count, held_bytes, partial_bytes, most_bytes;
};

static LIST_HEAD(, calls) served;

struct listing {
    struct connection *connection;
    uint64_t id;
};

static void free_if_unused(struct calls *calls)
{
    if (calls->accepting || calls->connection_count)
        return;
    event_free(calls->shedding);
    capsule_unref(calls->capsule);
    free(calls);
}

bool connection_hold(struct connection *connection, size_t bytes)
{
    if (++connection->holds > MAX_OPEN_CALLS && connection->channel)
        channel_pause(connection->channel, true);
    return (connection->calls->held_bytes += bytes) <= connection->calls->most_bytes;
}

void connection_let_go(struct connection *connection, size_t bytes)
{
    struct calls *calls = connection->calls;

    calls->held_bytes -= bytes;
    if (--connection->holds <= MAX_OPEN_CALLS && connection->channel)
        channel_pause(connection->channel, false);
    if (connection->holds)
        return;
    free(connection->exe);
    free(connection);
    if (calls->connection_count-- == MAX_CONNECTIONS && calls->accepting)
        event_add(calls->accepting, NULL);
    free_if_unused(calls);
}

bool connection_is_congested(const struct connection *connection)
{
    return connection->channel && channel_backlog(connection->channel) >= CONGESTED_AT;
}

void connection_send(struct connection *connection, const Portero__Reply *reply, const int *fds,
                     size_t fd_count)
{
    if (!connection->channel)
        return;
    /* Unread descriptors count against every process of the user. The smallest socket buffer holds
     * a handful of replies, where the usual one holds hundreds. */
    if (fd_count && ++connection->fds_sent == 2)
        setsockopt(channel_socket(connection->channel), SOL_SOCKET, SO_SNDBUF, &(int){1},
                   sizeof(int));
    channel_send(connection->channel, &reply->base, fds, fd_count);
    if (connection_is_congested(connection))
        event_active(connection->calls->shedding, EV_TIMEOUT, 0);
}

static const char *on_partial(void *argument, size_t bytes)
{
    struct connection *connection = argument;
    struct calls *calls = connection->calls;

    calls->partial_bytes += bytes - connection->partial_bytes;
    connection->partial_bytes = bytes;
    return calls->partial_bytes > calls->most_bytes ? "too many bytes in unfinished requests"
                                                    : NULL;
}

static void on_close(void *argument, const char *problem)
{
    struct connection *connection = argument;

    if (problem)
        call_refuse_message(connection, problem);
    on_partial(connection, 0);
    LIST_REMOVE(connection, link);
    channel_free(take_pointer(&connection->channel));
    calls_tell(connection, CALLER_LEFT);
    connection_let_go(connection, 0);
}

/* Closes the connection that leaves most unread, while all together leave too much. */
static void shed(int fd UNUSED, short what UNUSED, void *argument)
{
    struct calls *calls = argument;
    struct connection *worst = NULL, *connection;
    size_t unread = 0;

    LIST_FOREACH (connection, &calls->connections, link) {
        unread += channel_backlog(connection->channel);
        if (!worst || channel_backlog(connection->channel) > channel_backlog(worst->channel))
            worst = connection;
    }
    if (unread <= calls->most_bytes)
        return;
    event_active(calls->shedding, EV_TIMEOUT, 0);
    on_close(worst, "too many bytes of replies were left unread");
}

static void send_listing(void *argument, const char *servers)
{
    AUTO_FREE struct listing *listing = argument;
    const char *tools = listing->connection->capsule->grant->description;
    AUTO_BUF struct buf json = BUF(MAX_TOOL_LIST);
    Portero__Reply reply = PORTERO__REPLY__INIT;

    buf_add(&json, tools, (size_t)(strrchr(tools, '}') - tools));
    if (servers)
        json_add_raw(&json, "servers", servers, strlen(servers));
    json_end_object(&json);
    if (json.failed)
        die("out of memory");
    reply.id = listing->id;
    reply.data = (ProtobufCBinaryData){json.length, json.data};
    connection_send(listing->connection, &reply, NULL, 0);
    connection_let_go(listing->connection, 0);
}

static void list_tools(struct connection *connection, const Portero__Request *request)
{
    struct listing *listing = xcalloc(1, sizeof(*listing));

    *listing = (struct listing){connection, request->id};
    connection_hold(connection, 0);
    if (request->list_tools->with_servers)
        mcp_list_servers(connection->capsule, send_listing, listing);
    else
        send_listing(listing, NULL);
}

static void on_message(void *connection, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__Request *request = message;

    on_partial(connection, 0);
    if (request->version != PROTOCOL_VERSION)
        on_close(connection, "the message is not of protocol version 1");
    else if (request->body_case == PORTERO__REQUEST__BODY_CALL)
        call_take(connection, request);
    else if (request->body_case == PORTERO__REQUEST__BODY_LIST_TOOLS)
        list_tools(connection, request);
    else if (request->body_case == PORTERO__REQUEST__BODY_SIGNAL)
        call_signal(connection, request);
    else
        on_close(connection, "the message is no known request");
}

static void on_drain(void *connection)
{
    calls_tell(connection, CALLER_DRAINED);
}

static void on_identified(void *argument, char *exe)
{
    struct connection *connection = argument;

    connection->exe = exe;
    connection->identified = true;
    calls_tell(connection, CALLER_IDENTIFIED);
    connection_let_go(connection, 0);
}

static bool accept_one(struct calls *calls, int listener)
{
    static const struct channel_type type = {
        .incoming = &portero__request__descriptor,
        .max_size = MAX_REQUEST,
        .pause_at = CONGESTED_AT,
        .on_message = on_message,
        .on_close = on_close,
        .on_partial = on_partial,
        .on_drain = on_drain,
    };
    struct ucred peer = {0};
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket < 0 && (errno == EMFILE || errno == ENFILE))
        run_end(EXIT_PORTERO, "the broker ran out of descriptors; raise `ulimit -Hn`");
    if (socket < 0)
        return false;
    struct connection *connection = xcalloc(1, sizeof(*connection));
    *connection = (struct connection){.calls = calls, .capsule = calls->capsule, .holds = 2};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    services.identify(peer.pid, on_identified, connection);
    connection->channel = channel_new(calls->capsule->run->base, socket, &type, connection);
    channel_expect(connection->channel);
    LIST_INSERT_HEAD(&calls->connections, connection, link);
    if (++calls->connection_count == MAX_CONNECTIONS)
        event_del(calls->accepting);
    return calls->connection_count < MAX_CONNECTIONS;
}

/* All who wait are let in at once, so that their calls share a commit. */
static void on_connect(int listener, short what UNUSED, void *calls)
{
    while (accept_one(calls, listener))
        continue;
}

static void capsule_up(struct capsule *capsule)
{
    int listener = take_fd(&capsule->calls);
    struct calls *calls = xcalloc(1, sizeof(*calls));

    if (set_nonblocking(listener) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    calls->capsule = capsule_ref(capsule);
    calls->most_bytes = capsule->number ? MAX_HELD_BYTES / 4 : MAX_HELD_BYTES;
    calls->accepting = run_watch(listener, EV_READ | EV_PERSIST, on_connect, calls, 0);
    calls->shedding = run_watch(-1, 0, shed, calls, 0);
    event_priority_set(calls->shedding, 0); /* before any other caller is read */
    LIST_INSERT_HEAD(&served, calls, link);
}

static void capsule_down(struct capsule *capsule)
{
    struct calls *calls = LIST_FIRST(&served);

    while (calls->capsule != capsule)
        calls = LIST_NEXT(calls, link);
    LIST_REMOVE(calls, link);
    while (!LIST_EMPTY(&calls->connections))
        on_close(LIST_FIRST(&calls->connections), NULL);
    run_unwatch(take_pointer(&calls->accepting));
    free_if_unused(calls);
}

const struct part calls_part = {.capsule_up = capsule_up, .capsule_down = capsule_down};
