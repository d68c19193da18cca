/* db.query and db.write. The broker never reads the SQL or the rows: it hands each statement to a
 * worker that sees one database, read-only for a query, and passes the answer on. */
#include <sodium.h>

#include "broker/mediate/call.h"
#include "broker/mediate/net/route.h"
#include "broker/mediate/secrets/secrets.h"
#include "proto/channel.h"
#include "proto/json.h"
#include "proto/path.h"
#include "proto/worker_db.pb-c.h"

enum {
    MAX_WORKERS = 4, /* further statements wait their turn */
    MAX_ROWS = 100000,
    MAX_BYTES = 32 * 1024 * 1024,
    MAX_SECONDS = 10,
    MAX_REPLY = 256 * 1024,
};

/* A call. It is in the queue from when it may act to its last row. */
struct query {
    TAILQ_ENTRY(query) link;
    struct call *call;
    struct db_worker *worker; /* NULL while it waits */
    struct secret_use *use;
    ProtobufCBinaryData password;
    struct buf snapshot;
    uint64_t bytes;
    bool remembered;
};

struct db_worker {
    struct channel *channel; /* NULL if this place is free */
    const struct database *database;
    bool writable;
    struct query *query; /* NULL while it is idle */
};

static struct db_worker workers[MAX_WORKERS];
static TAILQ_HEAD(, query) queries = TAILQ_HEAD_INITIALIZER(queries);

static void dispatch(void);

static bool writes(const struct call *call)
{
    return call->attempt.request.id == TOOL_DB_WRITE;
}

static void worker_stop(struct db_worker *worker)
{
    channel_free(worker->channel);
    *worker = (struct db_worker){0};
}

/* Returns its call, which is still to be ended. */
static struct call *query_end(struct query *query)
{
    struct call *call = query->call;

    if (query->worker)
        query->worker->query = NULL;
    TAILQ_REMOVE(&queries, query, link);
    call->on_cancel = NULL;
    call->on_drain = NULL;
    return call;
}

static void query_abort(struct query *query, int code, const char *why)
{
    struct db_worker *worker = query->worker;
    struct call *call = query_end(query);

    if (worker)
        worker_stop(worker);
    call_fail(call, code, "%s%s", why,
              worker && writes(call) ? "; the change was made whole or not at all" : "");
}

/* Rows are a source before the last of them, or the snapshot's last byte, reaches the agent. */
static void remember(struct query *query, const Portero__DbReply *reply)
{
    const struct attempt *attempt = &query->call->attempt;
    size_t room = SOURCE_MAX_SIZE - query->snapshot.length;

    query->bytes += reply->data.len;
    if (query->remembered)
        return;
    buf_add(&query->snapshot, reply->data.data, reply->data.len < room ? reply->data.len : room);
    if (!reply->rows || (reply->more && reply->data.len < room))
        return;
    AUTO_FREE char *name = xformat("db:%s", attempt->decision->database->name);
    services.add_source(attempt, name, NULL, query->snapshot.data, query->snapshot.length);
    query->remembered = true;
}

static void note_result(const struct query *query, const Portero__DbReply *reply)
{
    const struct attempt *attempt = &query->call->attempt;
    Portero__Result result = PORTERO__RESULT__INIT;
    AUTO_FREE char *note = writes(query->call)
                               ? xformat("rows changed: %llu", (unsigned long long)reply->changes)
                               : xformat("rows: %llu", (unsigned long long)reply->rows);

    result.bytes = query->bytes;
    result.note = note;
    attempt_result(attempt, &result);
}

static void pass_on(struct query *query, const Portero__DbReply *reply)
{
    Portero__Reply piece = PORTERO__REPLY__INIT;

    remember(query, reply);
    piece.data = reply->data;
    if (reply->more) {
        call_reply(query->call, &piece, NULL, 0);
        channel_pause(query->worker->channel, call_is_congested(query->call));
    } else {
        note_result(query, reply);
        call_finish(query_end(query), &piece, NULL, 0);
    }
}

static void on_reply(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    struct db_worker *worker = owner;
    const Portero__DbReply *reply = message;

    if (!worker->query)
        worker_stop(worker);
    else if (reply->code == EROFS || reply->code == EPERM)
        call_overturn(query_end(worker->query),
                      reply->code == EROFS ? OUTCOME_OUT_OF_SCOPE : OUTCOME_FORBIDDEN, reply->error,
                      reply->advice);
    else if (reply->code)
        call_fail(query_end(worker->query), reply->code, "%s", reply->error);
    else if (worker->query->bytes + reply->data.len > MAX_BYTES)
        query_abort(worker->query, EPROTO, "the database worker sent too much");
    else
        pass_on(worker->query, reply);
    dispatch();
}

static void on_worker_gone(void *owner, const char *problem UNUSED)
{
    struct db_worker *worker = owner;

    if (worker->query)
        query_abort(worker->query, EIO,
                    "the database worker ended early, as it does past the time limit");
    else
        worker_stop(worker);
    dispatch();
}

static const struct channel_type worker_channel = {
    .incoming = &portero__db_reply__descriptor,
    .max_size = MAX_REPLY,
    .on_message = on_reply,
    .on_close = on_worker_gone,
};

static bool suits(const struct db_worker *worker, const struct call *call)
{
    return worker->database == call->attempt.decision->database && worker->writable == writes(call);
}

/* An idle worker on that database, else a free place, else any idle worker's place. */
static struct db_worker *find_place(const struct call *call)
{
    struct db_worker *place = NULL;

    for (struct db_worker *at = workers; at < workers + MAX_WORKERS; at++) {
        if (at->query)
            continue;
        if (suits(at, call))
            return at;
        if (!place || !at->channel)
            place = at;
    }
    return place;
}

static int worker_open(struct db_worker *worker, const struct call *call, struct fault *fault)
{
    Portero__DbOpen open = PORTERO__DB_OPEN__INIT;
    const struct database *database = call->attempt.decision->database;
    const struct run *run = call->attempt.run;
    int socket = database->url ? worker_start(WORKER_PG, fault)
                               : worker_start_on_database(database, writes(call), fault);

    worker_stop(worker);
    if (socket < 0)
        return -1;
    *worker = (struct db_worker){.database = database, .writable = writes(call)};
    worker->channel = channel_new(run->base, socket, &worker_channel, worker);
    if (database->url)
        return 0;
    open.file = (char *)path_name(database->file.real);
    open.writable = worker->writable;
    channel_send(worker->channel, &open.base, NULL, 0);
    return 0;
}

static void fill_login(const struct query *query, Portero__DbLogin *login)
{
    const Portero__Launch *launch = query->call->attempt.run->launch;
    const struct database *database = query->worker->database;
    struct route route;

    route_find(launch, &database->server, NULL, &route);
    login->url = database->url;
    login->name = database->server.host;
    login->host = route.message.host;
    login->port = route.message.port;
    login->password = query->password;
    login->cacert = launch->cacert;
    login->writable = query->worker->writable;
}

static void query_start(struct query *query, struct db_worker *worker)
{
    Portero__DbStatement statement = PORTERO__DB_STATEMENT__INIT;
    Portero__DbLogin login = PORTERO__DB_LOGIN__INIT;
    struct fault fault;

    if (!suits(worker, query->call) && worker_open(worker, query->call, &fault) < 0) {
        query_abort(query, EIO, fault.text);
        return;
    }
    query->worker = worker;
    worker->query = query;
    statement.sql = call_argument(query->call, 1);
    statement.parameters = call_argument(query->call, 2);
    statement.max_rows = MAX_ROWS;
    statement.max_bytes = MAX_BYTES;
    statement.max_milliseconds = MAX_SECONDS * 1000;
    if (worker->database->url)
        fill_login(query, statement.login = &login);
    channel_send(worker->channel, &statement.base, NULL, 0);
}

static void dispatch(void)
{
    for (;;) {
        struct query *query;
        TAILQ_FOREACH (query, &queries, link)
            if (!query->worker && attempt_may_act(&query->call->attempt))
                break;
        struct db_worker *place = query ? find_place(query->call) : NULL;
        if (!place)
            return;
        query_start(query, place);
    }
}

static void on_cancel(struct call *call, enum cut why)
{
    query_abort(call->state, ECANCELED,
                why == CUT_LEFT ? "the caller left" : "the tool was revoked");
    dispatch();
}

static void on_drain(struct call *call)
{
    const struct query *query = call->state;

    if (query->worker)
        channel_pause(query->worker->channel, false);
}

/* A statement for a server leaves the host, so it is searched for keys. */
static void submit(struct call *call)
{
    struct query *query = call->state = xcalloc(1, sizeof(*query));
    const struct database *database = attempt_decide(&call->attempt)->database;

    *query = (struct query){.call = call, .snapshot = BUF(SOURCE_MAX_SIZE)};
    if (database && database->url)
        query->use = secrets_submit_login(&call->attempt, &database->server, "", 0);
    else
        attempt_submit(&call->attempt);
}

static void act(struct call *call)
{
    struct query *query = call->state;
    const Portero__Credential *credential = NULL;
    struct fault fault;

    if (secrets_await_key(query->use))
        return;
    if (query->use && secrets_credential(query->use, &credential, &fault) < 0) {
        call_fail(call, EIO, "the statement was not sent: %s", fault.text);
        return;
    }
    if (credential) {
        query->password.len = credential->value.len;
        query->password.data = xcalloc(credential->value.len, 1);
        memcpy(query->password.data, credential->value.data, credential->value.len);
    }
    call->on_cancel = on_cancel;
    call->on_drain = on_drain;
    TAILQ_INSERT_TAIL(&queries, query, link);
    dispatch();
}

static void describe(struct call *call, struct buf *json)
{
    static const char *const names[] = {"database", "sql", "parameters"};

    for (size_t i = 0; i < COUNT(names) && i < call->attempt.request.args.count; i++)
        json_add_text(json, names[i], call_argument(call, i));
}

static void release(struct call *call)
{
    AUTO_FREE struct query *query = call->state;

    if (!query)
        return;
    secrets_end(query->use, NULL);
    sodium_memzero(query->password.data, query->password.len);
    free(query->password.data);
    buf_free(&query->snapshot);
}

const struct handler db_handler = {
    .submit = submit, .describe = describe, .act = act, .release = release};
