/* A capsule's broker socket. Everything that arrives here is the agent's, and is trusted in
 * nothing: who is asking is known from the listener alone. */
#include "broker/core/call.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#include "broker/core/journal.h"
#include "broker/main/tables.h"
#include "broker/mediate/mcp/mcp.h"
#include "broker/observe/witness/process.h"
#include "proto/channel.h"
#include "proto/io.h"
#include "proto/text.h"

enum {
    PROTOCOL_VERSION = 1,
    MAX_REQUEST = 2 * 1024 * 1024,
    MAX_ARGS = 4096,
    MAX_CONNECTIONS = 256, /* of one capsule; more wait to be accepted */
    MAX_OPEN_CALLS = 16,   /* of one connection; more wait to be read */
    MAX_HELD_BYTES = 64 * 1024 * 1024,
    CONGESTED_AT = 256 * 1024,
};

struct calls {
    struct capsule *capsule;
    struct event *accepting;
    LIST_HEAD(, connection) connections;
    size_t connection_count, held_bytes, partial_bytes;
};

/* Outlives its socket for as long as it has open calls. */
struct connection {
    LIST_ENTRY(connection) link;
    struct calls *calls; /* NULL once it is closed */
    struct channel *channel;
    LIST_HEAD(, call_inner) open;
    size_t holds; /* the socket, open calls and listings */
    size_t partial_bytes, fds_sent;
    char *exe;
};

struct call_inner {
    LIST_ENTRY(call_inner) link;
    struct call *call;
    struct connection *connection;
    const struct handler *tool;
    uint64_t id;
    size_t bytes;
    bool acting, told;
};

struct listing {
    struct connection *connection;
    uint64_t id;
    char *tools;
};

static void hold(struct connection *connection)
{
    if (++connection->holds > MAX_OPEN_CALLS && connection->channel)
        channel_pause(connection->channel, true);
}

static void let_go(struct connection *connection)
{
    if (--connection->holds == 0) {
        free(connection->exe);
        free(connection);
    } else if (connection->channel && connection->holds <= MAX_OPEN_CALLS) {
        channel_pause(connection->channel, false);
    }
}

static void call_free(struct call *call)
{
    struct call_inner *inner = call->inner;

    if (inner->tool->release)
        inner->tool->release(call);
    LIST_REMOVE(inner, link);
    if (inner->connection->calls)
        inner->connection->calls->held_bytes -= inner->bytes;
    let_go(inner->connection);
    attempt_free(&call->attempt);
    buf_free(&call->body);
    free(call->cwd);
    free(inner);
    free(call);
}

/* Unread descriptors count against every process of the user. The smallest socket buffer holds a
 * handful of replies, where the usual one holds hundreds. */
static void limit_unread_fds(struct connection *connection)
{
    if (++connection->fds_sent == 2)
        setsockopt(channel_socket(connection->channel), SOL_SOCKET, SO_SNDBUF, &(int){1},
                   sizeof(int));
}

static void send_reply(struct call *call, Portero__Reply *given, bool more, const int *fds,
                       size_t fd_count)
{
    Portero__Reply reply = given ? *given : (Portero__Reply)PORTERO__REPLY__INIT;

    reply.id = call->inner->id;
    reply.more = more;
    reply.outcome = call->attempt.decision.outcome;
    reply.rule = call->attempt.decision.rule;
    reply.seq = call->attempt.seq;
    if (call->inner->connection->channel && fd_count)
        limit_unread_fds(call->inner->connection);
    if (call->inner->connection->channel)
        channel_send(call->inner->connection->channel, &reply.base, fds, fd_count);
}

void call_reply(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count)
{
    send_reply(call, reply, true, fds, fd_count);
}

void call_finish(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count)
{
    send_reply(call, reply, false, fds, fd_count);
    call_free(call);
}

void call_fail(struct call *call, int error, const char *format, ...)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;
    AUTO_BUF struct buf shown = BUF(16 * KIB);
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_escape(&shown, text, strlen(text));
    reply.message = result.error = (char *)buf_text(&shown);
    reply.error = error ? error : EIO;
    if (call->attempt.seq)
        journal_result(call->attempt.run, call->attempt.seq, &result);
    call_finish(call, &reply, NULL, 0);
}

void call_overturn(struct call *call, Outcome outcome, const char *rule)
{
    call->inner->acting = false;
    attempt_refuse(&call->attempt, outcome, rule, "");
    attempt_overturn(&call->attempt);
}

bool call_is_congested(const struct call *call)
{
    const struct channel *channel = call->inner->connection->channel;
    return channel && channel_backlog(channel) >= CONGESTED_AT;
}

static void act(struct call *call)
{
    call->inner->acting = true;
    call->inner->tool->act(call);
}

/* An attempt is the first member of its call. */
static void on_settled(struct attempt *attempt)
{
    struct call *call = (struct call *)attempt;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    if (attempt_may_act(attempt) && !call->inner->connection->channel) {
        call_fail(call, ECANCELED, "not done: the caller had left");
    } else if (attempt_may_act(attempt)) {
        act(call);
    } else {
        AUTO_FREE char *explanation = attempt_explain(attempt);
        reply.message = explanation;
        if (!outcome_refuses(attempt->decision.outcome)) {
            attempt->decision.outcome = OUTCOME_NONE;
            reply.error = EIO;
        }
        call_finish(call, &reply, NULL, 0);
    }
}

static void on_waiting(struct attempt *attempt)
{
    call_reply((struct call *)attempt, NULL, NULL, 0);
}

static void describe(struct attempt *attempt, struct buf *json)
{
    struct call *call = (struct call *)attempt;
    if (call->inner->tool->describe)
        call->inner->tool->describe(call, json);
}

static struct call *call_new(struct connection *connection, uint64_t id)
{
    struct call *call = xcalloc(1, sizeof(*call));

    attempt_init(&call->attempt, connection->calls->capsule);
    call->attempt.exe = connection->exe ? xstrdup(connection->exe) : NULL;
    call->attempt.describe = describe;
    call->attempt.on_waiting = on_waiting;
    call->attempt.on_settled = on_settled;
    call->body = BUF(MAX_REQUEST);
    call->inner = xcalloc(1, sizeof(*call->inner));
    *call->inner = (struct call_inner){
        .call = call, .connection = connection, .tool = tool_of(TOOL_UNKNOWN), .id = id};
    LIST_INSERT_HEAD(&connection->open, call->inner, link);
    hold(connection);
    return call;
}

static char *text_of(ProtobufCBinaryData bytes, bool *has_nul)
{
    *has_nul |= bytes.len && memchr(bytes.data, 0, bytes.len);
    return xstrndup((const char *)bytes.data, bytes.len);
}

/* Returns why the call is invalid whatever the tool, or NULL. */
static const char *parse(struct call *call, const Portero__Call *asked)
{
    const struct grant_site *site = &call->attempt.run->grant->site;
    AUTO_LIST struct list args = {0};
    bool has_nul = false;
    AUTO_FREE char *tool = text_of(asked->tool, &has_nul);

    for (size_t i = 0; i < asked->n_args && i < MAX_ARGS; i++)
        list_take(&args, text_of(asked->args[i], &has_nul));
    bool has_cwd = asked->cwd.len && asked->cwd.len < PATH_MAX && asked->cwd.data[0] == '/';
    call->cwd = has_cwd ? text_of(asked->cwd, &has_nul) : xstrdup(site->cwd);
    call->append = asked->append;
    call->progress = asked->progress;
    request_parse(&call->attempt.request, tool, args.items, args.count, call->cwd, site->home);
    if (!buf_add(&call->body, asked->body.data, asked->body.len))
        die("out of memory");
    return has_nul                      ? "a name or an argument holds a NUL byte"
           : asked->n_args > MAX_ARGS   ? "a call has at most 4096 arguments"
           : asked->cwd.len && !has_cwd ? "cwd must be an absolute path"
                                        : NULL;
}

static void take_call(struct connection *connection, const Portero__Request *request)
{
    struct call *call = call_new(connection, request->id);
    struct attempt *attempt = &call->attempt;
    const char *problem = parse(call, request->call);

    call->inner->bytes = portero__request__get_packed_size(request);
    if ((connection->calls->held_bytes += call->inner->bytes) > MAX_HELD_BYTES)
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "open calls hold at most 64 MiB",
                       "wait for some to finish");
    else if (problem)
        attempt_refuse(attempt, OUTCOME_INVALID, problem, "");
    else
        call->inner->tool = tool_of(attempt->request.id);

    const struct handler *tool = call->inner->tool;
    if (tool->prepare)
        tool->prepare(call);
    if (tool->decided_later && !outcome_refuses(attempt_decide(attempt)->outcome))
        act(call);
    else if (tool->submit)
        tool->submit(call);
    else
        attempt_submit(attempt);
}

static void send_listing(void *argument, const char *servers)
{
    AUTO_FREE struct listing *listing = argument;
    AUTO_FREE char *tools = listing->tools;
    AUTO_FREE char *json = servers ? xformat("%.*s,\"servers\":%s}",
                                             (int)(strrchr(tools, '}') - tools), tools, servers)
                                   : xstrdup(tools);
    Portero__Reply reply = PORTERO__REPLY__INIT;

    reply.id = listing->id;
    reply.data = wire_bytes(json);
    if (listing->connection->channel)
        channel_send(listing->connection->channel, &reply.base, NULL, 0);
    let_go(listing->connection);
}

static void list_tools(struct connection *connection, const Portero__Request *request)
{
    struct capsule *capsule = connection->calls->capsule;
    struct listing *listing = xcalloc(1, sizeof(*listing));

    *listing = (struct listing){connection, request->id, xstrdup(capsule->grant->description)};
    hold(connection);
    if (request->list_tools->with_servers)
        mcp_list_servers(capsule, send_listing, listing);
    else
        send_listing(listing, NULL);
}

/* A call's callback may end any call, so each pass starts from the head again. The socket's hold
 * keeps the connection meanwhile. */
static void tell_calls(struct connection *connection, void (*tell)(struct call *call))
{
    struct call_inner *inner;

    LIST_FOREACH (inner, &connection->open, link)
        inner->told = false;
    for (inner = LIST_FIRST(&connection->open); inner;) {
        if (inner->told) {
            inner = LIST_NEXT(inner, link);
            continue;
        }
        inner->told = true;
        tell(inner->call);
        inner = LIST_FIRST(&connection->open);
    }
}

static void tell_abandoned(struct call *call)
{
    if (!call->inner->acting)
        attempt_abandon(&call->attempt);
    else if (call->on_abandon)
        call->on_abandon(call);
    else if (call->on_drain)
        call->on_drain(call);
}

static void tell_drained(struct call *call)
{
    if (call->on_drain)
        call->on_drain(call);
}

static const char *on_partial(void *argument, size_t bytes)
{
    struct connection *connection = argument;
    struct calls *calls = connection->calls;

    calls->partial_bytes += bytes - connection->partial_bytes;
    connection->partial_bytes = bytes;
    return calls->partial_bytes > MAX_HELD_BYTES ? "unfinished requests hold at most 64 MiB" : NULL;
}

static void connection_close(struct connection *connection)
{
    struct calls *calls = connection->calls;
    struct call_inner *inner;

    LIST_FOREACH (inner, &connection->open, link)
        calls->held_bytes -= inner->bytes;
    on_partial(connection, 0);
    LIST_REMOVE(connection, link);
    calls->connection_count--;
    event_add(calls->accepting, NULL);
    channel_free(connection->channel);
    connection->channel = NULL;
    connection->calls = NULL;
    tell_calls(connection, tell_abandoned);
    let_go(connection);
}

static void on_close(void *argument, const char *problem)
{
    struct connection *connection = argument;

    if (problem) {
        struct call *call = call_new(connection, 0);
        request_parse(&call->attempt.request, "protocol", NULL, 0, "/", "/");
        attempt_refuse(&call->attempt, OUTCOME_INVALID, problem, "the connection was closed");
        attempt_submit(&call->attempt);
    }
    connection_close(connection);
}

static void on_message(void *connection, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__Request *request = message;

    on_partial(connection, 0);
    if (request->version != PROTOCOL_VERSION)
        on_close(connection, "the message is not of protocol version 1");
    else if (request->body_case == PORTERO__REQUEST__BODY_CALL)
        take_call(connection, request);
    else if (request->body_case == PORTERO__REQUEST__BODY_LIST_TOOLS)
        list_tools(connection, request);
    else
        on_close(connection, "the message is no known request");
}

static void on_drain(void *connection)
{
    tell_calls(connection, tell_drained);
}

static const struct channel_type agent_channel = {
    .incoming = &portero__request__descriptor,
    .max_size = MAX_REQUEST,
    .pause_at = CONGESTED_AT,
    .on_message = on_message,
    .on_close = on_close,
    .on_partial = on_partial,
    .on_drain = on_drain,
};

/* NULL if nobody waits. Sets `pid` to the caller's, or to 0. */
static struct connection *accept_one(struct calls *calls, int listener, pid_t *pid)
{
    struct run *run = calls->capsule->run;
    struct ucred peer = {0};
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket < 0 && (errno == EMFILE || errno == ENFILE))
        run_end(run, EXIT_PORTERO, "the broker ran out of descriptors; raise `ulimit -Hn`");
    if (socket < 0)
        return NULL;
    struct connection *connection = xcalloc(1, sizeof(*connection));
    *connection = (struct connection){.calls = calls, .holds = 1};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    *pid = peer.pid;
    connection->channel = channel_new(run->base, socket, &agent_channel, connection);
    channel_expect(connection->channel);
    LIST_INSERT_HEAD(&calls->connections, connection, link);
    if (++calls->connection_count == MAX_CONNECTIONS)
        event_del(calls->accepting);
    return connection;
}

/* All who wait are let in at once, so that their calls share a commit. */
static void on_connect(int listener, short what UNUSED, void *argument)
{
    struct calls *calls = argument;
    struct connection *accepted[MAX_CONNECTIONS];
    pid_t pids[MAX_CONNECTIONS] = {0};
    char *exes[MAX_CONNECTIONS];
    size_t count = 0;

    while (calls->connection_count < MAX_CONNECTIONS &&
           (accepted[count] = accept_one(calls, listener, &pids[count])))
        count++;
    process_exes(calls->capsule->run, pids, count, exes);
    for (size_t i = 0; i < count; i++)
        accepted[i]->exe = exes[i];
}

struct calls *calls_open(struct capsule *capsule, int listener)
{
    struct calls *calls = xcalloc(1, sizeof(*calls));

    if (set_nonblocking(listener) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    calls->capsule = capsule;
    calls->accepting =
        run_watch(capsule->run, listener, EV_READ | EV_PERSIST, on_connect, calls, 0);
    return calls;
}

void calls_close(struct calls *calls)
{
    if (!calls)
        return;
    for (struct connection *connection = LIST_FIRST(&calls->connections), *next; connection;
         connection = next) {
        next = LIST_NEXT(connection, link);
        connection_close(connection);
    }
    run_unwatch(calls->accepting);
    free(calls);
}
