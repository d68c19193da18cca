/* One call from a capsule: from its message to an attempt, to its tool's handler, to its replies.
 */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "broker/mediate/calls/connection.h"
#include "broker/mediate/sent.h"
#include "proto/json.h"
#include "proto/text.h"

enum {
    MAX_ARGS = 4096,
    BRIEF = 1024,
};

struct call_private {
    LIST_ENTRY(call_private) link;
    struct call *call;
    struct connection *connection; /* NULL once the call is finished */
    const struct handler *handler;
    uint64_t id;
    size_t bytes;
    enum {
        CALL_PREPARING,
        CALL_PREPARED, /* and waiting to learn the caller's program */
        CALL_SUBMITTED,
        CALL_ACTING,
    } stage;
    bool told, kept;
};

void call_keep(struct call *call)
{
    call->private->kept = true;
}

void call_release(struct call *call)
{
    call->private->kept = false;
    if (call->private->connection)
        return;
    if (call->private->handler->release)
        call->private->handler->release(call);
    attempt_free(&call->attempt);
    free(call->cwd);
    free(call->private);
    free(call);
}

char *call_argument(const struct call *call, size_t index)
{
    const struct list *args = &call->attempt.request.args;
    return index < args->count ? args->items[index] : "";
}

void call_describe_command(struct call *call, struct buf *json)
{
    const struct request *request = &call->attempt.request;

    json_add_texts(json, "argv", request->args.items, request->args.count);
    json_add_text(json, "cwd", call->cwd);
    json_add_bytes(json, request->id == TOOL_AGENT_RUN ? "grant" : "stdin", call->body.data,
                   call->body.length);
}

static void send_reply(struct call *call, Portero__Reply *given, bool more, const int *fds,
                       size_t fd_count)
{
    Portero__Reply reply = given ? *given : (Portero__Reply)PORTERO__REPLY__INIT;
    const struct attempt *attempt = &call->attempt;
    bool is_undecided = attempt_is_unrecorded(attempt) && !attempt_is_refused(attempt);

    reply.id = call->private->id;
    reply.more = more;
    reply.outcome = is_undecided ? OUTCOME_NONE : attempt->decision->outcome;
    reply.rule = (char *)attempt->decision->rule;
    reply.seq = attempt_seq(attempt);
    connection_send(call->private->connection, &reply, fds, fd_count);
}

void call_reply(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count)
{
    send_reply(call, reply, true, fds, fd_count);
}

void call_finish(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count)
{
    struct call_private *own = call->private;

    send_reply(call, reply, false, fds, fd_count);
    LIST_REMOVE(own, link);
    connection_let_go(take_pointer(&own->connection), own->bytes);
    buf_free(&call->body);
    if (!own->kept)
        call_release(call);
}

void call_result(const struct call *call, const Portero__Result *result)
{
    sent_result(&call->attempt, *result,
                (ProtobufCBinaryData){call->body_left ? call->body.length : 0, call->body.data});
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
    if (error == EINVAL && call->attempt.decision->marks_private)
        result.error = "it failed, in words that may hold private data";
    call_result(call, &result);
    call_finish(call, &reply, NULL, 0);
}

void call_exit(struct call *call, int status, uint64_t bytes, const char *error)
{
    Portero__Result result = PORTERO__RESULT__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    result.status = reply.status = status;
    result.bytes = bytes;
    if (error)
        result.error = reply.message = (char *)error;
    attempt_result(&call->attempt, &result);
    call_finish(call, &reply, NULL, 0);
}

void call_overturn(struct call *call, Outcome outcome, const char *rule, const char *advice)
{
    call->private->stage = CALL_SUBMITTED;
    attempt_refuse(&call->attempt, outcome, rule, advice);
    attempt_submit(&call->attempt);
}

bool call_is_congested(const struct call *call)
{
    return connection_is_congested(call->private->connection);
}

static void act(struct call *call)
{
    call->private->stage = CALL_ACTING;
    call->private->handler->act(call);
}

static void on_settled(struct attempt *attempt)
{
    struct call *call = (struct call *)attempt;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    if (!attempt_may_act(attempt)) {
        AUTO_FREE char *explanation = attempt_explain(attempt);
        reply.message = explanation;
        reply.error = attempt_is_refused(attempt) ? 0 : EIO;
        call_finish(call, &reply, NULL, 0);
    } else if (call->private->connection->channel) {
        act(call);
    } else {
        call_fail(call, ECANCELED, "not done: the caller had left");
    }
}

static void on_waiting(struct attempt *attempt)
{
    call_reply((struct call *)attempt, NULL, NULL, 0);
}

static void on_cut(struct attempt *attempt, enum cut why)
{
    struct call *call = (struct call *)attempt;

    if (call->on_cancel)
        call->on_cancel(call, why);
}

static void describe(struct attempt *attempt, struct buf *json)
{
    struct call *call = (struct call *)attempt;

    if (call->private->handler->describe)
        call->private->handler->describe(call, json);
}

void call_prepared(struct call *call)
{
    const struct connection *connection = call->private->connection;
    const struct handler *handler = call->private->handler;

    call->private->stage = connection->identified ? CALL_SUBMITTED : CALL_PREPARED;
    if (!connection->identified)
        return;
    call->attempt.exe = connection->exe ? xstrdup(connection->exe) : NULL;
    if (handler->decided_later && !outcome_refuses(attempt_decide(&call->attempt)->outcome))
        act(call);
    else if (handler->submit)
        handler->submit(call);
    else
        attempt_submit(&call->attempt);
}

/* The caller holds the connection for it. */
static struct call *call_new(struct connection *connection, uint64_t id, size_t bytes)
{
    static const struct handler refuser;
    struct call *call = xcalloc(1, sizeof(*call));

    attempt_init(&call->attempt, connection->capsule);
    call->attempt.describe = describe;
    call->attempt.on_waiting = on_waiting;
    call->attempt.on_settled = on_settled;
    call->attempt.on_cut = on_cut;
    call->body = BUF(bytes);
    call->private = xcalloc(1, sizeof(*call->private));
    *call->private = (struct call_private){
        .call = call, .connection = connection, .handler = &refuser, .id = id, .bytes = bytes};
    LIST_INSERT_HEAD(&connection->open, call->private, link);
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
    const struct grant_site *site = &call->attempt.capsule->grant->site;
    AUTO_LIST struct list args = {0};
    bool has_nul = false;
    AUTO_FREE char *tool = text_of(asked->tool, &has_nul);

    for (size_t i = 0; i < asked->n_args && i < MAX_ARGS; i++)
        list_take(&args, text_of(asked->args[i], &has_nul));
    bool has_cwd = asked->cwd.len && asked->cwd.len < PATH_MAX && asked->cwd.data[0] == '/';
    call->cwd = has_cwd ? text_of(asked->cwd, &has_nul) : xstrdup(site->cwd);
    call->asked = asked;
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

/* A call past the limit waits for its record too, so only its start is kept. */
static const char *parse_briefly(struct call *call, const Portero__Call *asked)
{
    Portero__Call brief = PORTERO__CALL__INIT;
    ProtobufCBinaryData first = asked->n_args ? asked->args[0] : wire_bytes(NULL);

    first.len = MIN(first.len, BRIEF);
    brief.tool = (ProtobufCBinaryData){MIN(asked->tool.len, BRIEF), asked->tool.data};
    brief.args = (ProtobufCBinaryData[]){first, wire_bytes("...")};
    brief.n_args = 2;
    return parse(call, &brief);
}

void call_take(struct connection *connection, const Portero__Request *request)
{
    /* Each argument is an allocation of its own, however short it is. */
    size_t bytes = portero__request__get_packed_size(request) + 32 * request->call->n_args;
    bool fits = connection_hold(connection, bytes);
    struct call *call = call_new(connection, request->id, bytes);
    struct attempt *attempt = &call->attempt;
    const char *problem = (fits ? parse : parse_briefly)(call, request->call);
    const struct handler *handler = handlers[attempt->request.id];

    if (!fits)
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "open calls hold at most 64 MiB, 16 in a jail",
                       "wait for some to finish");
    else if (problem)
        attempt_refuse(attempt, OUTCOME_INVALID, problem, "");
    else if (handler && handler->act)
        call->private->handler = handler;
    else if (!outcome_refuses(attempt_decide(attempt)->outcome))
        attempt_refuse(attempt, OUTCOME_INVALID, "this tool takes no calls",
                       "it is in force from the start of the run");
    if (!call->private->handler->prepare || call->private->handler->prepare(call))
        call_prepared(call);
}

void call_signal(struct connection *connection, const Portero__Request *request)
{
    const struct call_private *own;

    LIST_FOREACH (own, &connection->open, link)
        if (own->id == request->id && own->call->on_signal)
            own->call->on_signal(own->call, request->signal);
}

void call_refuse_message(struct connection *connection, const char *problem)
{
    connection_hold(connection, 0);
    struct call *call = call_new(connection, 0, 0);

    request_parse(&call->attempt.request, "protocol", NULL, 0, "/", "/");
    attempt_refuse(&call->attempt, OUTCOME_INVALID, problem, "the connection was closed");
    call_prepared(call);
}

static void tell(struct call *call, enum call_news news)
{
    if (news == CALLER_IDENTIFIED && call->private->stage == CALL_PREPARED)
        call_prepared(call);
    else if (news == CALLER_DRAINED && call->on_drain)
        call->on_drain(call);
    else if (news == CALLER_LEFT && call->private->stage != CALL_ACTING)
        attempt_abandon(&call->attempt);
    else if (news == CALLER_LEFT && call->on_cancel)
        call->on_cancel(call, CUT_LEFT);
}

/* Oldest first. A handler may end any call when it is told, so each search starts anew. */
void calls_tell(struct connection *connection, enum call_news news)
{
    struct call_private *own, *oldest;

    LIST_FOREACH (own, &connection->open, link)
        own->told = false;
    do {
        oldest = NULL;
        LIST_FOREACH (own, &connection->open, link)
            oldest = own->told ? oldest : own;
        if (oldest) {
            oldest->told = true;
            tell(oldest->call, news);
        }
    } while (oldest);
}
