/* The MCP client of one mcp.NAME server. It runs in the server's own jail, so that the broker never
 * parses what the server says, and has the broker on its standard input (proto/bridge.proto). */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "capsule/client/mcp/mcp.h"
#include "proto/bridge.pb-c.h"
#include "proto/io.h"

enum {
    BROKER_FD = STDIN_FILENO,
    START_WITHIN_MS = 60000,
    MAX_BACKLOG = 8 * 1024 * 1024,
    LAST_ANSWERS_MS = 1000, /* for a server that has closed its input */
    STDERR_TAIL = 600,
    MAX_PROGRESS_TEXT = 1024,
    /* A JSON-RPC id is the broker's id times this, plus 0 for a call or N for a list's Nth page. */
    PAGES = 128,
    INITIALIZE_ID = 1,
};

struct bridge {
    pid_t pid;
    int to_server, from_server, server_errors;
    struct buf unsent, last_errors;
    struct lines lines;
    bool ready, stateless;
    int64_t deadline_ms; /* for the server to start, or to end; else 0 */
};

/* The broker fails the open calls of a bridge that has ended. */
static void send_reply(Portero__BridgeReply *reply, const json_t *value)
{
    AUTO_FREE char *json = value ? rpc_dump(value, JSON_COMPACT) : NULL;

    reply->json = wire_bytes(json);
    if (wire_send(BROKER_FD, &reply->base, NULL, 0) < 0)
        _exit(1);
}

static void tell(uint64_t id, const char *tool, const json_t *value, const char *error)
{
    Portero__BridgeReply reply = PORTERO__BRIDGE_REPLY__INIT;

    reply.id = id;
    reply.tool = (char *)tool;
    reply.error = (char *)error;
    send_reply(&reply, value);
}

static void read_errors(struct bridge *bridge)
{
    struct buf *tail = &bridge->last_errors;
    uint8_t chunk[CLIENT_CHUNK];
    ssize_t got = read(bridge->server_errors, chunk, sizeof(chunk));

    if (got <= 0)
        close_fd(&bridge->server_errors);
    else if (buf_add(tail, chunk, (size_t)got) && tail->length > STDERR_TAIL)
        buf_consume(tail, tail->length - STDERR_TAIL);
}

static _Noreturn void give_up(struct bridge *bridge, const char *why)
{
    if (poll(&(struct pollfd){bridge->server_errors, POLLIN, 0}, 1, 0) > 0)
        read_errors(bridge);
    tell(0, "", NULL,
         xformat("%s%s%s", why, bridge->last_errors.length ? "; its standard error ends: " : "",
                 buf_text(&bridge->last_errors)));
    _exit(1);
}

static void start_server(struct bridge *bridge, char *const *command)
{
    posix_spawn_file_actions_t actions;
    int pipes[3][2];

    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        if (pipe2(pipes[i], O_CLOEXEC) < 0 ||
            (errno = posix_spawn_file_actions_adddup2(&actions, pipes[i][i > 0], i)))
            give_up(bridge, strerror(errno));
    int error = posix_spawnp(&bridge->pid, command[0], &actions, NULL, command, environ);
    if (error)
        give_up(bridge, xformat("cannot run %s: %s; the entry's \"grant\" must show it, as by "
                                "\"runtime\"",
                                command[0], strerror(error)));
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < 3; i++)
        close(pipes[i][i > 0]);
    bridge->to_server = pipes[0][1];
    bridge->from_server = pipes[1][0];
    bridge->server_errors = pipes[2][0];
    if (set_nonblocking(bridge->to_server) < 0)
        give_up(bridge, strerror(errno));
    signal(SIGPIPE, SIG_IGN);
}

static void queue_message(struct bridge *bridge, json_t *taken)
{
    rpc_add_line(&bridge->unsent, taken);
    json_decref(taken);
}

/* Takes `params`. With `progress`, the request's id is also its progress token. */
static void queue_request(struct bridge *bridge, uint64_t id, const char *method, json_t *params,
                          bool progress)
{
    AUTO_JSON json_t *meta =
        bridge->stateless
            ? json_pack("{ss s{} so}", MCP_META "protocolVersion", MCP_STATELESS,
                        MCP_META "clientCapabilities", MCP_META "clientInfo", rpc_implementation())
            : json_object();

    if (progress)
        json_object_set_new(meta, "progressToken", json_integer((json_int_t)id));
    if (json_object_size(meta))
        json_object_set(params, "_meta", meta);
    queue_message(bridge, json_pack("{ss sI ss so}", "jsonrpc", "2.0", "id", (json_int_t)id,
                                    "method", method, "params", params));
}

/* Strictly, so that the server gets the very values that were approved. */
static void queue_call(struct bridge *bridge, const Portero__BridgeRequest *request)
{
    ProtobufCBinaryData text = request->arguments.len ? request->arguments : wire_bytes("{}");
    json_error_t error;
    AUTO_JSON json_t *arguments = rpc_parse_strictly((const char *)text.data, text.len, &error);

    if (!json_is_object(arguments)) {
        AUTO_FREE char *why = xformat("the arguments must be one JSON object%s%s",
                                      arguments ? "" : ": ", arguments ? "" : error.text);
        tell(request->id, "", NULL, why);
        return;
    }
    queue_request(bridge, request->id * PAGES, "tools/call",
                  json_pack("{so sO}", "name", rpc_text(request->tool.data, request->tool.len),
                            "arguments", arguments),
                  request->progress);
}

/* False once the broker has left. */
static bool read_broker(struct bridge *bridge)
{
    AUTO_MESSAGE Portero__BridgeRequest *request =
        wire_receive(BROKER_FD, &portero__bridge_request__descriptor, MAX_BACKLOG, NULL);

    if (!request)
        return false;
    if (request->kind == PORTERO__BRIDGE_REQUEST__KIND__CALL)
        queue_call(bridge, request);
    else if (request->kind == PORTERO__BRIDGE_REQUEST__KIND__LIST)
        queue_request(bridge, request->id * PAGES + 1, "tools/list", json_object(), false);
    else
        queue_message(bridge, json_pack("{ss ss s{sI}}", "jsonrpc", "2.0", "method",
                                        "notifications/cancelled", "params", "requestId",
                                        (json_int_t)request->id * PAGES));
    return true;
}

static void take_page(struct bridge *bridge, uint64_t id, json_t *result)
{
    json_t *cursor = json_object_get(result, "nextCursor"), *tool;
    size_t index;

    json_array_foreach (json_object_get(result, "tools"), index, tool)
        if (*rpc_member(tool, "name"))
            tell(id / PAGES, rpc_member(tool, "name"), tool, "");
    if (rpc_is_string(cursor) && (id + 1) % PAGES)
        queue_request(bridge, id + 1, "tools/list", json_pack("{sO}", "cursor", cursor), false);
    else
        tell(id / PAGES, "", NULL, "");
}

/* `initialize` goes first because every server answers it, whereas an older one may ignore
 * server/discover or die of it. One that refuses it is taken to be stateless. */
static void take_greeting(struct bridge *bridge, const json_t *result)
{
    bridge->ready = true;
    if (bridge->to_server >= 0)
        bridge->deadline_ms = 0;
    bridge->stateless = !result;
    if (result)
        queue_message(
            bridge, json_pack("{ss ss}", "jsonrpc", "2.0", "method", "notifications/initialized"));
}

static void take_response(struct bridge *bridge, uint64_t id, json_t *message)
{
    json_t *result = json_object_get(message, "result");
    const char *type = rpc_member(result, "resultType");

    if (id < PAGES) {
        if (id == INITIALIZE_ID && !bridge->ready)
            take_greeting(bridge, result);
    } else if (!json_is_object(result)) {
        AUTO_FREE char *why = xformat("the server answered with an error: %.1000s",
                                      rpc_member(json_object_get(message, "error"), "message"));
        tell(id / PAGES, "", NULL, why);
    } else if (*type && !equal(type, "complete")) {
        tell(id / PAGES, "", NULL, "the server asked for more input, which it is never given");
    } else if (id % PAGES) {
        take_page(bridge, id, result);
    } else {
        tell(id / PAGES, "", result, "");
    }
}

/* An id or a token of the bridge's own, however the server spells it; else 0. */
static uint64_t own_id(const json_t *value)
{
    double number = rpc_number(value);
    return number >= 1 && number < 1e15 ? (uint64_t)number : 0;
}

static void take_progress(json_t *params)
{
    Portero__BridgeReply reply = PORTERO__BRIDGE_REPLY__INIT;
    json_t *total = json_object_get(params, "total");
    const char *message = rpc_string(json_object_get(params, "message"));
    AUTO_JSON json_t *report =
        json_pack("{sO sO* so*}", "progress", json_object_get(params, "progress"), "total",
                  rpc_is_number(total) ? total : NULL, "message",
                  message ? rpc_text(message, strnlen(message, MAX_PROGRESS_TEXT)) : NULL);

    reply.id = own_id(json_object_get(params, "progressToken")) / PAGES;
    reply.progress = true;
    if (reply.id && rpc_is_number(json_object_get(report, "progress")))
        send_reply(&reply, report);
}

/* A server gets no sampling, roots or elicitation. What is not a message is passed over, since many
 * servers print banners. */
static void take_line(struct bridge *bridge, const char *line, size_t length)
{
    AUTO_JSON json_t *message = rpc_parse(line, length);
    json_t *id = json_object_get(message, "id");
    const char *method = rpc_member(message, "method");

    if (!*method && own_id(id))
        take_response(bridge, own_id(id), message);
    else if (equal(method, "notifications/progress") && !id)
        take_progress(json_object_get(message, "params"));
    else if (*method && id)
        queue_message(bridge, equal(method, "ping")
                                  ? rpc_result(id, json_object())
                                  : rpc_error(id, RPC_NO_SUCH_METHOD, "Method not found"));
}

static void read_server(struct bridge *bridge)
{
    bool more = lines_fill(&bridge->lines, bridge->from_server);
    const char *line;
    size_t length;
    enum line got;

    while ((got = lines_next(&bridge->lines, &line, &length)) == LINE_READY)
        take_line(bridge, line, length);
    if (got == LINE_TOO_LONG || bridge->lines.skipping)
        give_up(bridge, "the server sent a message of over 16 MiB");
    if (!more)
        give_up(bridge, "the server ended");
}

static void write_server(struct bridge *bridge)
{
    ssize_t sent = write(bridge->to_server, bridge->unsent.data, bridge->unsent.length);

    if (sent >= 0) {
        buf_consume(&bridge->unsent, (size_t)sent);
    } else if (errno != EAGAIN && errno != EINTR) {
        close_fd(&bridge->to_server);
        bridge->deadline_ms = clock_steady_ms() + LAST_ANSWERS_MS;
    }
}

/* False once the broker has left. */
static bool turn(struct bridge *bridge)
{
    bool takes_requests = bridge->ready && bridge->unsent.length < MAX_BACKLOG;
    struct pollfd watched[] = {
        {BROKER_FD, takes_requests ? POLLIN : 0, 0},
        {bridge->unsent.length ? bridge->to_server : -1, POLLOUT, 0},
        {bridge->server_errors, POLLIN, 0},
        {bridge->from_server, POLLIN, 0},
    };
    int64_t left = bridge->deadline_ms - clock_steady_ms();

    if (bridge->deadline_ms && left <= 0)
        give_up(bridge, bridge->to_server < 0
                            ? "the server has closed its input"
                            : "the server did not answer within 60 seconds of its start");
    if (bridge->unsent.failed)
        give_up(bridge, "the server does not read its input");
    if (poll(watched, COUNT(watched), bridge->deadline_ms ? (int)left : -1) < 0 && errno != EINTR)
        give_up(bridge, strerror(errno));
    if (watched[1].revents)
        write_server(bridge);
    if (watched[2].revents)
        read_errors(bridge);
    if (watched[3].revents)
        read_server(bridge);
    return !watched[0].revents || read_broker(bridge);
}

int mcp_bridge(const char *folder, char *const *command)
{
    struct bridge bridge = {.server_errors = -1,
                            .unsent = BUF(4 * (size_t)MAX_BACKLOG),
                            .last_errors = BUF(STDERR_TAIL + CLIENT_CHUNK),
                            .lines = LINES,
                            .deadline_ms = clock_steady_ms() + START_WITHIN_MS};

    if (chdir(folder) < 0)
        give_up(&bridge, strerror(errno));
    start_server(&bridge, command);
    queue_request(&bridge, INITIALIZE_ID, "initialize",
                  json_pack("{ss s{} so}", "protocolVersion", MCP_LATEST_HANDSHAKE, "capabilities",
                            "clientInfo", rpc_implementation()),
                  false);
    while (turn(&bridge))
        continue;

    /* The server may save its state. The broker kills the jail if that takes long. */
    close_fd(&bridge.to_server);
    waitpid(bridge.pid, NULL, 0);
    buf_free(&bridge.unsent);
    buf_free(&bridge.last_errors);
    buf_free(&bridge.lines.unread);
    return 0;
}
