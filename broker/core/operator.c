/* The operator socket, live/RUN.sock in the state folder: the only way to answer a question, widen
 * the run, start a command in it, revoke a tool or stop it. It trusts the owner of the state
 * folder, outside every capsule. An order takes effect at once. Its reply waits for what follows
 * from it, but not behind a store or a launcher that has stalled. */
#include <fcntl.h>
#include <signal.h>

#include "broker/core/private.h"
#include "broker/policy/match.h"
#include "broker/shared/account.h"
#include "broker/shared/operator_address.h"
#include "proto/places.h"
#include "proto/text.h"

enum {
    MAX_CONNECTIONS = 64, /* then the oldest makes way */
    MAX_REQUEST = 256 * 1024,
    LOOK_EVERY_MS = 2,
    STALLED_MS = 500,
    CUT_PATIENCE_MS = 3000,
};

struct client {
    TAILQ_ENTRY(client) link;
    struct channel *channel;
    struct event *timer;
    enum {
        AWAITS_NOTHING,
        AWAITS_CUT,      /* a revocation: connections and jails, then the rest */
        AWAITS_LAUNCHER, /* to get as far as `mark` */
        AWAITS_RECORD,   /* the same of the journal */
        AWAITS_END,      /* of the run */
        AWAITS_ORDER,    /* an `allow` or `exec`, whose record `mark` becomes */
    } awaits;
    bool revokes;
    uint64_t mark;
    int64_t began_ms;
    int command; /* of an `exec`: its socket, or -1 */
    Portero__OperatorRequest__Allow allow;
    struct request addition;
    struct widening widening;
};

static TAILQ_HEAD(, client) clients = TAILQ_HEAD_INITIALIZER(clients);
static size_t client_count;
static int live = -1;
static char *socket_name;
static char *detach_failure; /* of the latest revocation */

static void client_free(struct client *client)
{
    TAILQ_REMOVE(&clients, client, link);
    client_count--;
    channel_free(client->channel);
    event_free(client->timer);
    free(client);
}

static void reply(struct client *client, int code, const char *error)
{
    Portero__OperatorReply message = PORTERO__OPERATOR_REPLY__INIT;

    message.code = code;
    message.error = (char *)error;
    message.unrecorded = client->awaits == AWAITS_RECORD && journal_progress.done < client->mark;
    client->awaits = AWAITS_NOTHING;
    channel_pause(client->channel, false);
    channel_send(client->channel, &message.base, &client->command, !code && client->command >= 0);
    close_fd(&client->command);
    request_free(&client->addition);
}

static void await(struct client *client, int what, uint64_t mark)
{
    client->awaits = what;
    client->mark = mark;
    client->began_ms = clock_steady_ms();
    channel_pause(client->channel, true);
    if (what != AWAITS_ORDER)
        run_set_timer(client->timer, 0);
}

static bool has_stalled(const struct progress *progress)
{
    return progress->done < progress->given && clock_steady_ms() - progress->since_ms > STALLED_MS;
}

/* `portero stop` returns when its connection closes, which is usually as the broker exits. */
static void look_at_progress(int fd UNUSED, short what UNUSED, void *argument)
{
    struct client *client = argument;
    int64_t waited = clock_steady_ms() - client->began_ms;
    bool is_late = waited > CUT_PATIENCE_MS;

    if (client->awaits == AWAITS_END && !capsules_remain() &&
        (has_stalled(&journal_progress) || has_stalled(&launcher_progress)))
        client_free(client);
    else if (client->awaits == AWAITS_CUT && cut_is_done())
        await(client, AWAITS_LAUNCHER, client->mark);
    else if (client->awaits == AWAITS_LAUNCHER && launcher_progress.done >= client->mark)
        await(client, AWAITS_RECORD, journal_progress.given);
    else if (client->awaits == AWAITS_RECORD &&
             (journal_progress.done >= client->mark || waited > STALLED_MS))
        reply(client, client->revokes && detach_failure ? EBUSY : 0,
              client->revokes && detach_failure ? detach_failure : "");
    else if (client->awaits != AWAITS_END && is_late)
        reply(client, EBUSY,
              "revoked for new calls, but its mounts or connections have not yet been taken back; "
              "use `portero stop`");
    else
        run_set_timer(client->timer, LOOK_EVERY_MS);
}

static void list(struct client *client, const Portero__OperatorRequest__List *wanted)
{
    Portero__OperatorReply message = PORTERO__OPERATOR_REPLY__INIT;
    AUTO_FREE Portero__Question *copies = NULL;
    size_t count = 0;

    for (Portero__Question *at = NULL; (at = approvals_next(at));)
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
    message.caller = core.run.caller;
    channel_send(client->channel, &message.base, NULL, 0);
}

static char *name_person(const Portero__OperatorRequest *request)
{
    const Portero__Person *person = core.run.system ? request->on_behalf_of : NULL;
    AUTO_BUF struct buf shown = BUF(4 * KIB);
    uid_t uid = person ? person->uid : core.run.system ? geteuid() : core.run.caller;
    AUTO_FREE char *account =
        person && *person->name ? xstrndup(person->name, 64) : account_name(uid);
    AUTO_FREE char *name = account ? xformat("%s (uid %u)", account, uid) : xformat("uid %u", uid);

    text_escape(&shown, name, strlen(name));
    if (*request->via) {
        buf_add_text(&shown, " via ");
        text_escape(&shown, request->via, strnlen(request->via, 32));
    }
    /* Only the sender's word, so it comes last and cannot pass for who the sender is. */
    if (*request->approver && !(person && equal(person->name, request->approver))) {
        buf_add_text(&shown, " for ");
        text_escape(&shown, request->approver, strnlen(request->approver, OPERATOR_MAX_NAME));
    }
    return xstrdup(buf_text(&shown));
}

static void answer(struct client *client, const Portero__OperatorRequest *request)
{
    uid_t uid = request->on_behalf_of ? request->on_behalf_of->uid : geteuid();
    AUTO_FREE char *approver = name_person(request);

    if (core.run.system && uid == core.run.caller) {
        reply(client, EPERM, "nobody answers for their own run; ask another approver");
        return;
    }
    int code = approvals_answer(request->answer, approver);
    if (code == ESTALE)
        reply(client, code, "that is not the sha256 of this request, which still waits");
    else if (code)
        reply(client, code, "that request no longer waits: it was answered or has expired");
    else
        await(client, AWAITS_RECORD, journal_progress.given);
}

/* Whether revoking it takes anything away. */
static bool has_tool(const char *name)
{
    struct request get = {.id = tool_from_name(name), .tool = (char *)name, .method = "GET"};

    for (size_t i = 0; i < core.state.addition_count; i++)
        if (entry_serves(core.state.additions[i], &get))
            return true;
    return list_has(&(struct list){core.run.ready->revocable, core.run.ready->n_revocable}, name);
}

static void on_detached(void *context UNUSED, const Portero__FromLauncher *answer UNUSED,
                        struct wire_fds *fds UNUSED, const struct fault *fault)
{
    if (fault && !detach_failure)
        detach_failure = xstrdup(fault->text);
}

static void revoke_tool(struct client *client, const Portero__OperatorRequest *request)
{
    const char *tool = request->revoke->tool;
    AUTO_FREE char *by = name_person(request);
    bool is_fs = !*tool || tool_is_fs(tool_from_name(tool));

    if (*tool && !has_tool(tool)) {
        AUTO_FREE char *error = xformat("this run has no tool \"%s\", so nothing was revoked; name "
                                        "one as its grant does, or none to revoke them all",
                                        tool);
        reply(client, EINVAL, error);
        return;
    }
    free(take_pointer(&detach_failure));
    run_revoke(*tool ? tool : NULL, by, on_detached);
    client->revokes = true;
    await(client, AWAITS_CUT, is_fs ? launcher_progress.given : 0);
}

static void stop(struct client *client, const Portero__OperatorRequest *request)
{
    AUTO_FREE char *by = name_person(request);
    AUTO_FREE char *why = xformat("the run was stopped by %s", by);

    run_end(128 + SIGKILL, why);
    capsules_kill(false);
    reply(client, 0, "");
    await(client, AWAITS_END, 0);
}

static void on_widened(void *argument, const struct fault *fault)
{
    struct client *client = argument;
    Portero__Result result = PORTERO__RESULT__INIT;

    result.error = fault ? (char *)fault->text : "";
    if (fault)
        journal_result(NULL, client->mark, &result);
    reply(client, fault ? EPERM : 0, result.error);
}

static void carry_out(void *argument, uint64_t seq, const struct fault *unrecorded)
{
    struct client *client = argument;

    client->mark = seq;
    client->widening =
        (struct widening){&client->addition, &client->allow, on_widened, .context = client};
    if (unrecorded || client->command >= 0)
        reply(client, unrecorded ? EIO : 0, unrecorded ? unrecorded->text : "");
    else
        run_widen(&client->widening);
}

static void record_order(struct client *client, const Portero__OperatorRequest *order,
                         const char *arg)
{
    AUTO_FREE char *by = name_person(order);
    Portero__Record record = PORTERO__RECORD__INIT;

    record.kind = client->command < 0 ? PORTERO__RECORD__KIND__ALLOW : PORTERO__RECORD__KIND__EXEC;
    record.tool = wire_bytes(client->addition.tool);
    record.arg = wire_bytes(arg);
    record.target = wire_bytes(client->addition.target);
    record.approver = by;
    journal_add(&record, RECORD_NOW, MAX_REQUEST, carry_out, client);
}

/* Only what a question under `ask` could add. EEXIST: the run may do it already. */
static void allow(struct client *client, const Portero__OperatorRequest *order)
{
    const Portero__OperatorRequest__Allow *given = order->allow;
    struct request *request = &client->addition;
    struct decision decision;

    await(client, AWAITS_ORDER, 0);
    request_parse(request, given->tool, &given->arg, 1, "/", "/");
    request->is_folder = given->is_folder;
    request->by_person = !given->as_approver && (tool_is_fs(request->id) || request->url.host);
    client->allow = *given;
    client->allow.base.n_unknown_fields = 0;
    client->allow.tool = request->tool;
    client->allow.arg = request->arg;
    decide(core.run.grant, &core.state, request, &decision);
    bool is_plain = decision.outcome == OUTCOME_ALLOWED && !decision.marks_private &&
                    (!decision.drop_box || decision.entry->index == SIZE_MAX);
    if (!decision.widens)
        reply(client, is_plain ? EEXIST : EACCES, decision.rule);
    else if (given->only_check)
        carry_out(client, 0, NULL);
    else
        record_order(client, order, given->arg);
}

/* The command waits for a first message on its socket, which is handed over once it is recorded. */
static void exec(struct client *client, const Portero__OperatorRequest *order)
{
    struct list argv = {order->exec->argv, order->exec->n_argv};
    AUTO_FREE char *line = words_join(&argv, " ");
    struct fault fault;

    await(client, AWAITS_ORDER, 0);
    if ((client->command = capsule_exec(core.agent, &argv, &fault)) < 0)
        reply(client, EIO, fault.text);
    else
        record_order(client, order, line);
}

static void on_message(void *owner, const void *message, struct wire_fds *fds)
{
    struct client *client = owner;
    const Portero__OperatorRequest *request = message;
    AUTO_CLOSE int proof = wire_fds_take(fds, 0);
    const char *objection = peer_objection(channel_socket(client->channel), live, proof);

    client->revokes = false;
    if (objection)
        reply(client, EPERM, objection);
    else if (request->version != OPERATOR_VERSION)
        reply(client, EPROTO, "this run was started by another release of Portero; use that");
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_LIST)
        list(client, request->list);
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_ANSWER)
        answer(client, request);
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_REVOKE)
        revoke_tool(client, request);
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_STOP)
        stop(client, request);
    else if (core.run.ending || !core.agent->private->up)
        reply(client, EIO, "the run is starting or ending");
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_ALLOW)
        allow(client, request);
    else if (request->body_case == PORTERO__OPERATOR_REQUEST__BODY_EXEC)
        exec(client, request);
    else
        reply(client, EINVAL, "this run's broker does not know that request");
}

static void on_close(void *client, const char *problem UNUSED)
{
    if (((struct client *)client)->awaits != AWAITS_ORDER) /* or else it stays until it makes way */
        client_free(client);
}

static void on_connection(int listener, short what UNUSED, void *argument UNUSED)
{
    static const struct channel_type type = {.incoming = &portero__operator_request__descriptor,
                                             .max_size = MAX_REQUEST,
                                             .max_fds = 1,
                                             .pause_at = 1,
                                             .on_message = on_message,
                                             .on_close = on_close};
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct client *client = TAILQ_FIRST(&clients);

    if (socket < 0)
        return;
    while (client && client->awaits)
        client = TAILQ_NEXT(client, link);
    if (client && client_count >= MAX_CONNECTIONS)
        client_free(client);
    client = xcalloc(1, sizeof(*client));
    client->command = -1;
    client->channel = channel_new(core.run.base, socket, &type, client);
    client->timer = run_watch(-1, 0, look_at_progress, client, 0);
    TAILQ_INSERT_TAIL(&clients, client, link);
    client_count++;
}

int operator_open(struct fault *fault)
{
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    AUTO_FREE char *name = operator_socket_name(core.run.id), *draft = xformat(".%s", core.run.id);
    struct sockaddr_un address;

    if ((live = place_open_folder(core.run.state_folder, OPERATOR_FOLDER, fault)) < 0)
        return -1;
    /* Under its name it must already listen, or a client would sweep it away as stale. */
    if (listener < 0 || operator_address(&address, live, draft) < 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, SOMAXCONN) < 0 || renameat(live, draft, live, name) < 0) {
        fault_set(fault, errno, "cannot make the run's socket in %s/" OPERATOR_FOLDER,
                  core.run.state_path);
        unlinkat(live, draft, 0);
        return -1;
    }
    socket_name = take_pointer(&name);
    run_watch(take_fd(&listener), EV_READ | EV_PERSIST, on_connection, NULL, 0);
    confine_allow(OPERATOR_FOLDER, true);
    confine_allow("/proc", false);
    confine_allow("/etc/passwd", false);
    return 0;
}

bool operator_is_busy(void)
{
    const struct client *client;

    TAILQ_FOREACH (client, &clients, link)
        if (client->awaits && client->awaits != AWAITS_END)
            return true;
    return false;
}

void operator_close(void)
{
    if (socket_name)
        unlinkat(live, socket_name, 0);
}
