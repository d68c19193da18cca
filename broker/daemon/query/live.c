/* Live runs. Approvers answer, revoke and stop any; others revoke, stop, widen and enter their own.
 * That nobody answers for their own run is each broker's rule. */
#include "broker/daemon/query/server.h"
#include "proto/format.h"

static int send_runs(struct server *server, Portero__QueryReply *reply, const struct list *runs)
{
    AUTO_LIST struct list shown = {0};

    for (size_t i = 0; i < runs->count; i++)
        if (server->terms->approver || server_shows_run(server, runs->items[i]))
            list_add(&shown, runs->items[i]);
    reply->runs = shown.items;
    reply->n_runs = shown.count;
    return server_reply(reply);
}

int serve_live_runs(struct server *server, const Portero__QueryRequest *request UNUSED,
                    struct fault *fault UNUSED)
{
    AUTO_LIST struct list live = {0};

    operator_live_runs(server->terms->state, &live);
    return send_runs(server, &(Portero__QueryReply)PORTERO__QUERY_REPLY__INIT, &live);
}

int serve_questions(struct server *server, const Portero__QueryRequest *request,
                    struct fault *fault)
{
    const Portero__Terms *terms = server->terms;
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;
    AUTO_QUESTIONS struct questions found = {0};

    if (!request->order || request->order->body_case != PORTERO__OPERATOR_REQUEST__BODY_LIST)
        return fail(fault, "that is not a request for questions");
    const Portero__OperatorRequest__List *wanted = request->order->list;
    operator_list(&(struct operator_client){.state_path = terms->state},
                  *wanted->id ? wanted->id : NULL, wanted->brief, &found);
    reply.questions = found.items;
    for (size_t i = 0; i < found.count; i++)
        if (terms->approver || terms->auditor || found.items[i]->caller == terms->uid)
            reply.questions[reply.n_questions++] = found.items[i];
    return send_runs(server, &reply, &found.silent);
}

static int answer(const struct server *server, const struct operator_client *client,
                  const Portero__OperatorRequest__Answer *given, struct fault *fault)
{
    AUTO_BUF struct buf sha256 = BUF(KIB);

    if (!server->terms->approver)
        return fail(fault, "only the system broker's approvers answer requests, and nobody answers "
                           "for their own run");
    text_hex(&sha256, given->sha256.data, given->sha256.len);
    return operator_answer(client, given->id, buf_text(&sha256), given->approve, given->reason,
                           fault);
}

/* `portero allow` asks first whether it could, so a refusal reaches no run's record. */
static void record_widening(struct server *server, const char *run,
                            const Portero__OperatorRequest__Allow *allow, const char *why)
{
    AUTO_FREE char *asked = xformat("allow %s %s %s", run, allow->tool, allow->arg);

    refused_record(server, OUTCOME_OUT_OF_SCOPE,
                   owners_find(&server->owners, server->reader, run).profile, asked, why);
}

static int control(struct server *server, const struct operator_client *client,
                   const Portero__QueryRequest *request, uid_t *caller, int *socket,
                   struct fault *fault)
{
    const Portero__OperatorRequest *order = request->order;

    if (operator_caller(client, request->run, caller, fault) < 0)
        return -1;
    if (*caller != server->terms->uid && !server->terms->approver)
        return fail(fault, "only its caller and the system broker's approvers may act on that run");
    if (order->body_case == PORTERO__OPERATOR_REQUEST__BODY_STOP)
        return operator_stop(client, request->run, fault);
    if (order->body_case == PORTERO__OPERATOR_REQUEST__BODY_REVOKE)
        return operator_revoke(client, request->run,
                               *order->revoke->tool ? order->revoke->tool : NULL, fault);
    if (order->body_case == PORTERO__OPERATOR_REQUEST__BODY_ALLOW) {
        Portero__OperatorRequest__Allow allow = *order->allow;
        allow.as_approver = *caller != server->terms->uid;
        int result = operator_allow(client, request->run, &allow, fault);
        if (result < 0 && (fault->code == EACCES || fault->code == EPERM))
            record_widening(server, request->run, &allow, fault->text);
        return result;
    }
    if (order->body_case != PORTERO__OPERATOR_REQUEST__BODY_EXEC)
        return 0;
    if (*caller != server->terms->uid)
        return fail(fault,
                    "a capsule works on its caller's files, so only they may run commands in it");
    *socket = operator_exec(client, request->run, order->exec->argv, order->exec->n_argv, fault);
    return *socket < 0 ? -1 : 0;
}

/* The order is made anew from its parts, so the account on it is never the client's claim. */
int serve_order(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;
    Portero__Person person = PORTERO__PERSON__INIT;
    struct operator_client client = {.state_path = server->terms->state, .on_behalf_of = &person};
    AUTO_CLOSE int socket = -1;

    person.uid = server->terms->uid;
    person.name = server->terms->name;
    if (!request->order)
        return fail(fault, "that is not an order");
    client.approver = request->order->approver;
    int result = request->order->body_case == PORTERO__OPERATOR_REQUEST__BODY_ANSWER
                     ? answer(server, &client, request->order->answer, fault)
                     : control(server, &client, request, &reply.caller, &socket, fault);
    if (result < 0)
        return -1;
    reply.unrecorded = result;
    return server_reply_with(&reply, socket);
}
