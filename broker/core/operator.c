/* The operator socket, live/RUN.sock in the state folder: the only way to answer a question, revoke
 * a tool or stop the run. It trusts the owner of the state folder, outside every capsule. */
#include "broker/core/operator.h"

#include <fcntl.h>
#include <signal.h>

#include "broker/core/approvals.h"
#include "broker/core/peer.h"
#include "broker/policy/match.h"
#include "broker/query/live.h"
#include "broker/shared/operator_address.h"
#include "proto/channel.h"
#include "proto/places.h"
#include "proto/text.h"

enum {
    MAX_CONNECTIONS = 64, /* then the oldest makes way */
    MAX_REQUEST = 4096,
};

extern const struct part operator_part;

struct connection {
    TAILQ_ENTRY(connection) link;
    struct run *run;
    struct channel *channel;
    bool owed_reply; /* and so not read from, nor freed */
};

struct operator_socket {
    int live, listener;
    char *name;
    TAILQ_HEAD(, connection) connections;
    size_t count;
};

static void connection_free(struct connection *connection)
{
    struct operator_socket *self = connection->run->operator_socket;

    TAILQ_REMOVE(&self->connections, connection, link);
    self->count--;
    channel_free(connection->channel);
    free(connection);
}

static void reply(struct connection *connection, int code, const char *error)
{
    Portero__OperatorReply message = PORTERO__OPERATOR_REPLY__INIT;

    message.code = code;
    message.error = (char *)error;
    channel_send(connection->channel, &message.base, NULL, 0);
}

static void on_next_turn(int fd UNUSED, short what UNUSED, void *argument)
{
    struct connection *connection = argument;

    connection->owed_reply = false;
    channel_pause(connection->channel, false);
    reply(connection, 0, "");
}

/* The order's record is committed in this turn of the loop; the person hears of it afterwards. */
static void confirm(void *argument)
{
    struct connection *connection = argument;

    if (event_base_once(connection->run->base, -1, EV_TIMEOUT, on_next_turn, connection,
                        &(struct timeval){.tv_usec = 1}) < 0)
        die("cannot set a timer");
}

static void owe_reply(struct connection *connection)
{
    connection->owed_reply = true;
    channel_pause(connection->channel, true);
}

static void list(struct connection *connection, const Portero__OperatorRequest__List *wanted)
{
    Portero__OperatorReply message = PORTERO__OPERATOR_REPLY__INIT;
    AUTO_FREE Portero__Question *copies = NULL;
    size_t count = 0;

    for (Portero__Question *at = NULL; (at = approvals_next(connection->run, at));)
        if (!*wanted->id || equal(wanted->id, at->id))
            *APPEND(copies, count) = *at;

    AUTO_FREE Portero__Question **pointers = xcalloc(count, sizeof(*pointers));
    for (size_t i = 0; i < count; i++) {
        pointers[i] = &copies[i];
        if (wanted->brief)
            copies[i].request = "";
    }
    message.questions = pointers;
    message.n_questions = count;
    message.caller = connection->run->caller;
    channel_send(connection->channel, &message.base, NULL, 0);
}

static char *name_person(const struct run *run, const Portero__OperatorRequest *request)
{
    const Portero__Person *person = run->system ? request->on_behalf_of : NULL;
    AUTO_BUF struct buf shown = BUF(4 * KIB);
    AUTO_FREE char *name = person && *person->name
                               ? xformat("%.64s (uid %u)", person->name, person->uid)
                               : peer_name(person        ? person->uid
                                           : run->system ? geteuid()
                                                         : run->caller);

    text_escape(&shown, name, strlen(name));
    if (*request->via) {
        buf_add_text(&shown, " via ");
        text_escape(&shown, request->via, strnlen(request->via, 32));
    }
    return xstrdup(buf_text(&shown));
}

static void answer(struct connection *connection, const Portero__OperatorRequest *request)
{
    struct run *run = connection->run;
    const Portero__OperatorRequest__Answer *given = request->answer;
    uid_t uid = request->on_behalf_of ? request->on_behalf_of->uid : geteuid();
    AUTO_FREE char *approver = name_person(run, request);

    if (run->system && uid == run->caller) {
        reply(connection, EPERM, "nobody answers for their own run; ask another approver");
        return;
    }
    int code = approvals_answer(run, given->id, given->sha256, given->approve, approver);
    if (code == ESTALE) {
        reply(connection, code, "that is not the sha256 of this request, which still waits");
    } else if (code) {
        reply(connection, code, "that request no longer waits: it was answered or has expired");
    } else {
        owe_reply(connection);
        confirm(connection);
    }
}

/* Whether revoking it takes anything away, from the agent or from a jail. */
static bool has_tool(const struct grant *grant, const char *name)
{
    struct request get = {.id = tool_from_name(name), .tool = (char *)name, .method = "GET"};
    struct request head = {.id = get.id, .tool = get.tool, .method = "HEAD"};

    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry_serves(entry, &get) || entry_serves(entry, &head) ||
            (entry->jail && has_tool(entry->jail, name)))
            return true;
    }
    return list_has(&grant->ask, name) ||
           (get.id == TOOL_FS_LIST && list_has(&grant->ask, "fs.read")) ||
           (get.id == TOOL_WEB_GET && grant_asks_for_web(grant));
}

static void revoke_tool(struct connection *connection, const Portero__OperatorRequest *request)
{
    struct run *run = connection->run;
    const char *tool = request->revoke->tool;
    AUTO_FREE char *by = name_person(run, request);
    struct fault fault;

    if (*tool && !has_tool(run->grant, tool)) {
        AUTO_FREE char *error = xformat("this run has no tool \"%s\", so nothing was revoked; name "
                                        "one as its grant does, or none to revoke them all",
                                        tool);
        reply(connection, EINVAL, error);
        return;
    }
    if (run_revoke(run, *tool ? tool : NULL, by, &fault) < 0) {
        reply(connection, EBUSY, fault.text);
        return;
    }
    owe_reply(connection);
    run_cut(run, CUT_REVOKED, confirm, connection);
}

static void stop(struct connection *connection, const Portero__OperatorRequest *request)
{
    AUTO_FREE char *by = name_person(connection->run, request);
    AUTO_FREE char *why = xformat("the run was stopped by %s", by);

    reply(connection, 0, "");
    if (!connection->run->ending)
        run_end(connection->run, 128 + SIGKILL, why);
}

static void on_message(void *owner, const void *message, struct wire_fds *fds)
{
    struct connection *connection = owner;
    const Portero__OperatorRequest *request = message;
    AUTO_CLOSE int proof = wire_fds_take(fds, 0);
    const char *objection = peer_objection(channel_socket(connection->channel),
                                           connection->run->operator_socket->live, proof);

    if (objection)
        reply(connection, EPERM, objection);
    else if (request->version != OPERATOR_VERSION)
        reply(connection, EPROTO, "this run was started by another release of Portero; use that");
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_LIST)
        list(connection, request->list);
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_ANSWER)
        answer(connection, request);
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_REVOKE)
        revoke_tool(connection, request);
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_STOP)
        stop(connection, request);
    else
        reply(connection, EINVAL, "this run's broker does not know that request");
}

static void on_close(void *owner, const char *problem UNUSED)
{
    connection_free(owner);
}

static const struct channel_type operator_channel = {
    .incoming = &portero__operator_request__descriptor,
    .max_size = MAX_REQUEST,
    .max_fds = 1,
    .pause_at = 1,
    .on_message = on_message,
    .on_close = on_close,
};

static void on_connection(int listener, short what UNUSED, void *argument)
{
    struct run *run = argument;
    struct operator_socket *self = run->operator_socket;
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct connection *connection;

    if (socket < 0)
        return;
    if (self->count >= MAX_CONNECTIONS) {
        TAILQ_FOREACH (connection, &self->connections, link)
            if (!connection->owed_reply)
                break;
        if (connection)
            connection_free(connection);
    }
    connection = xcalloc(1, sizeof(*connection));
    connection->run = run;
    connection->channel = channel_new(run->base, socket, &operator_channel, connection);
    TAILQ_INSERT_TAIL(&self->connections, connection, link);
    self->count++;
}

static int start(struct run *run, struct fault *fault)
{
    AUTO_CLOSE int live = place_open_folder(run->state_folder, OPERATOR_FOLDER, fault);
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    AUTO_FREE char *name = operator_socket_name(run->id), *draft = xformat(".%s", run->id);
    struct sockaddr_un address;

    if (live < 0)
        return -1;
    /* Under its name it must already listen, or a client would sweep it away as stale. */
    if (listener < 0 || operator_address(&address, live, draft) < 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, SOMAXCONN) < 0 || renameat(live, draft, live, name) < 0) {
        fault_set(fault, errno, "cannot make the run's socket in %s/" OPERATOR_FOLDER,
                  run->state_path);
        unlinkat(live, draft, 0);
        return -1;
    }

    struct operator_socket *self = run->operator_socket = xcalloc(1, sizeof(*self));
    self->live = take_fd(&live);
    self->listener = take_fd(&listener);
    self->name = take_pointer(&name);
    TAILQ_INIT(&self->connections);
    run_watch(run, self->listener, EV_READ | EV_PERSIST, on_connection, run, 0);
    return 0;
}

/* Connections stay open until the broker exits, which is what `portero stop` waits for. */
static bool finish(struct run *run)
{
    struct operator_socket *self = run->operator_socket;
    const struct connection *connection;

    if (!self)
        return false;
    TAILQ_FOREACH (connection, &self->connections, link)
        if (connection->owed_reply)
            return true;
    return false;
}

void operator_withdraw(struct run *run)
{
    if (run->operator_socket)
        unlinkat(run->operator_socket->live, run->operator_socket->name, 0);
}

const struct part operator_part = {.start = start, .finish = finish};
