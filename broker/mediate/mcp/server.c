/* Starts someone else's MCP server in a jail on first use, and again after it has ended. The bridge
 * in that jail speaks MCP, so the server's words are never parsed here. Nothing that the jail says
 * is trusted. */
#include "broker/mediate/mcp/mcp.h"

#include "proto/channel.h"
#include "proto/text.h"

enum {
    EXIT_MS = 1000,
    MAX_REPLY = 16 * 1024 * 1024,
    MAX_UNSENT = 8 * 1024 * 1024,
    MAX_ERROR = 1024,
};

struct server {
    LIST_ENTRY(server) link;
    const struct run *run;
    const struct grant_entry *entry;
    struct capsule *jail;
    struct channel *channel; /* from the jail's start until it is stopped */
    struct event *kill_timer;
    bool stopped;
    const char *exit_reason; /* while the last of an ended jail is read */
    TAILQ_HEAD(, exchange) exchanges;
    uint64_t last_id;
};

static LIST_HEAD(, server) servers;

static void exchange_end(struct exchange *exchange, ProtobufCBinaryData result, int error,
                         const char *why)
{
    AUTO_BUF struct buf shown = BUF(8 * (size_t)MAX_ERROR);

    if (exchange->server) {
        TAILQ_REMOVE(&exchange->server->exchanges, exchange, link);
        event_free(exchange->timer);
    }
    text_escape_lines(&shown, why, strnlen(why, MAX_ERROR));
    exchange->on_end(exchange, result, error, buf_text(&shown));
}

void exchange_cancel(struct exchange *exchange, int error, const char *why)
{
    Portero__BridgeRequest cancel = PORTERO__BRIDGE_REQUEST__INIT;

    cancel.id = exchange->request.id;
    cancel.kind = PORTERO__BRIDGE_REQUEST__KIND__CANCEL;
    if (exchange->server->channel && !exchange->on_tool)
        channel_send(exchange->server->channel, &cancel.base, NULL, 0);
    exchange_end(exchange, wire_bytes(NULL), error, why);
}

static void on_exchange_overdue(int fd UNUSED, short what UNUSED, void *argument)
{
    struct exchange *exchange = argument;
    AUTO_FREE char *why = xformat("the server did not answer within %d seconds", exchange->seconds);

    exchange_cancel(exchange, ETIMEDOUT, why);
}

static void on_exit_overdue(int fd UNUSED, short what UNUSED, void *argument)
{
    capsule_kill(((struct server *)argument)->jail);
}

/* Closing the channel asks it to exit. It is freed once its jail has ended. */
static void server_stop(struct server *server, int error, const char *why)
{
    if (server->stopped)
        return;
    server->stopped = true;
    channel_free(take_pointer(&server->channel));
    server->kill_timer = run_watch(-1, 0, on_exit_overdue, server, EXIT_MS);
    while (!TAILQ_EMPTY(&server->exchanges))
        exchange_end(TAILQ_FIRST(&server->exchanges), wire_bytes(NULL), error, why);
}

static void on_reply(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__BridgeReply *reply = message;
    struct server *server = owner;
    struct exchange *exchange;

    if (reply->id == 0) {
        server_stop(server, EIO, reply->error);
        return;
    }
    TAILQ_FOREACH (exchange, &server->exchanges, link)
        if (exchange->request.id == reply->id)
            break;
    if (!exchange) /* it was cancelled */
        return;
    if (reply->progress) {
        if (exchange->request.progress)
            exchange->on_progress(exchange, reply->json);
    } else if (exchange->on_tool && *reply->tool) {
        exchange->on_tool(exchange, reply->tool, reply->json);
    } else {
        exchange_end(exchange, reply->json, *reply->error ? EIO : 0, reply->error);
    }
}

static void on_close(void *owner, const char *problem)
{
    struct server *server = owner;

    server_stop(server, EIO,
                server->exit_reason ? server->exit_reason
                : problem           ? problem
                                    : "the server ended");
}

static void on_jail_start(struct capsule *jail, int streams[3])
{
    static const struct channel_type type = {
        .incoming = &portero__bridge_reply__descriptor,
        .max_size = MAX_REPLY,
        .on_message = on_reply,
        .on_close = on_close,
    };
    struct server *server = jail->owner.context;
    struct exchange *exchange;

    if (!server->stopped)
        server->channel = channel_new(server->run->base, take_fd(&streams[0]), &type, server);
    for (int i = 0; i < 3; i++)
        close_fd(&streams[i]);
    TAILQ_FOREACH (exchange, &server->exchanges, link)
        channel_send(server->channel, &exchange->request.base, NULL, 0);
}

static void on_jail_exit(struct capsule *jail, int status, const char *error)
{
    struct server *server = jail->owner.context;
    AUTO_FREE char *why = xformat("the server's jail ended with status %d", status);

    server->exit_reason = error ? error : why;
    if (server->channel) /* its last answer may not have been read yet */
        channel_read_rest(server->channel);
    server_stop(server, EIO, server->exit_reason);
    event_free(server->kill_timer);
    LIST_REMOVE(server, link);
    free(server);
}

struct server *server_find(const struct grant_entry *entry)
{
    struct server *server = LIST_FIRST(&servers);

    while (server && (server->entry != entry || server->stopped))
        server = LIST_NEXT(server, link);
    return server;
}

static struct server *server_get(const struct run *run, const struct grant_entry *entry,
                                 struct fault *fault)
{
    struct server *server = server_find(entry);

    if (server)
        return server;
    server = xcalloc(1, sizeof(*server));
    *server = (struct server){.run = run, .entry = entry};
    TAILQ_INIT(&server->exchanges);
    static Portero__Streams streams = {PROTOBUF_C_MESSAGE_INIT(&portero__streams__descriptor),
                                       .two_way = true};
    struct capsule_owner owner = {on_jail_start, on_jail_exit, server, .streams = &streams};
    if (!(server->jail =
              capsule_start_jail(entry, &entry->command, run->grant->site.cwd, owner, fault))) {
        free(server);
        return NULL;
    }
    LIST_INSERT_HEAD(&servers, server, link);
    return server;
}

void exchange_start(const struct run *run, const struct grant_entry *entry,
                    struct exchange *exchange)
{
    struct fault fault = {.text = "the run is ending"};
    struct server *server = run->ending ? NULL : server_get(run, entry, &fault);

    if (!server) {
        exchange_end(exchange, wire_bytes(NULL), EIO, fault.text);
    } else if (server->channel && channel_backlog(server->channel) > MAX_UNSENT) {
        exchange_end(exchange, wire_bytes(NULL), EAGAIN, "the server is not taking its requests");
    } else {
        exchange->server = server;
        exchange->request.id = ++server->last_id;
        exchange->timer =
            run_watch(-1, 0, on_exchange_overdue, exchange, (uint64_t)exchange->seconds * 1000);
        TAILQ_INSERT_TAIL(&server->exchanges, exchange, link);
        if (server->channel)
            channel_send(server->channel, &exchange->request.base, NULL, 0);
    }
}

static bool finish(void)
{
    struct server *server;

    LIST_FOREACH (server, &servers, link)
        server_stop(server, ECANCELED, "the run ended");
    return !LIST_EMPTY(&servers);
}

const struct part mcp_part = {.finish = finish};
