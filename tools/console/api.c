/* One query, in a process of its own, after its token was checked: the table of queries, and those
 * about live runs. Whatever must look into content is left to portero-inspect, and
 * changes to portero-changes. */
#include "tools/console/api.h"

#include <sys/socket.h>

#include "proto/json_values.h"
#include "proto/lockdown.h"

enum {
    ANSWER_SECONDS = 60,
    LONG_SECONDS = 900,
};

static const int calls[] = {
    SCMP_SYS(openat),    SCMP_SYS(newfstatat), SCMP_SYS(statx),      SCMP_SYS(getdents64),
    SCMP_SYS(pread64),   SCMP_SYS(flock),      SCMP_SYS(fstatfs),    SCMP_SYS(ftruncate),
    SCMP_SYS(socket),    SCMP_SYS(connect),    SCMP_SYS(unlinkat),   SCMP_SYS(faccessat),
    SCMP_SYS(access),    SCMP_SYS(geteuid),    SCMP_SYS(faccessat2), SCMP_SYS(uname),
    SCMP_SYS(kill),      SCMP_SYS(wait4),      SCMP_SYS(mkdirat),    SCMP_SYS(set_robust_list),
    SCMP_SYS(fallocate), SCMP_SYS(getsockopt),
};

enum status api_fail(struct api *api)
{
    int code = api->fault.code;
    enum status status = code == ENOENT   ? STATUS_NOT_FOUND
                         : code == ESTALE ? STATUS_CONFLICT
                         : code == EPERM  ? STATUS_FORBIDDEN
                         : code == EINVAL ? STATUS_BAD_REQUEST
                                          : STATUS_FAULT;
    return answer_error(&api->json, status, "%s", api->fault.text);
}

enum status api_no_run(struct api *api)
{
    return answer_error(&api->json, STATUS_NOT_FOUND, "%s", api->fault.text);
}

/* Adds the answer as `name`, and returns its status; or 0 if none came. */
static enum status ask(struct api *api, int socket, const char *name,
                       const ProtobufCMessage *question)
{
    AUTO_MESSAGE Portero__ConsoleAnswer *answer =
        wire_send(socket, question, NULL, 0) < 0
            ? NULL
            : wire_receive(socket, &portero__console_answer__descriptor, SERVE_MAX_ANSWER, NULL);

    if (!answer)
        return 0;
    json_add_raw(&api->json, name, answer->json.data, answer->json.len);
    return (enum status)answer->status;
}

enum status api_inspect(struct api *api, const char *name, const Portero__Inspection *inspection)
{
    enum status status = ask(api, api->inspector.socket, name, &inspection->base);

    child_finish(&api->inspector, &api->fault);
    return !status || status == STATUS_OK ? status : STATUS_BAD_REQUEST;
}

/* Changes hold a project's files, and acting on them writes there as the user who serves. */
const char *api_bar_to_changes(const struct site *site)
{
    if (site->copy)
        return "this console only shows a copy, and has no project to compare or to write";
    if (site->is_system)
        return "the changes of a system run are its requester's, who has `portero diff --system`";
    return site->approver ? "changes need the owner's token, the file `token` in the state folder"
                          : NULL;
}

/* Queries share the way to portero-changes, so each only passes it a socket of its own. */
static int reach_changes(struct api *api)
{
    const Portero__ConsoleQuery blank = PORTERO__CONSOLE_QUERY__INIT;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(&api->fault, "cannot make a socket");
    AUTO_CLOSE int theirs = pair[1];
    api->changes = pair[0];
    if (wire_send(api->site->changes, &blank.base, &theirs, 1) < 0)
        return fail(&api->fault, "portero-changes has ended; start `portero serve` again");
    return 0;
}

static enum status api_changes(struct api *api)
{
    Portero__ConsoleQuery query = *api->query;

    query.token = wire_bytes(NULL);
    enum status status = ask(api, api->changes, NULL, &query.base);
    return status
               ? status
               : answer_error(&api->json, STATUS_FAULT,
                              "portero-changes failed; `portero changes` tells how things stand");
}

static enum status api_simulate(struct api *api)
{
    Portero__Inspection inspection = PORTERO__INSPECTION__INIT;

    inspection.simulate = api->query->body;
    enum status status = api_inspect(api, NULL, &inspection);
    return status ? status : api_fail(api);
}

static struct operator_client client_of(struct api *api)
{
    const Portero__Approver *approver = api->site->approver;
    struct operator_client client = {.state_path = api->site->state_path, .via = "console"};

    client.approver = approver ? approver->name : NULL;
    if (approver && approver->has_account) {
        portero__person__init(client.on_behalf_of = &api->person);
        api->person.uid = approver->uid;
        api->person.name = approver->account;
    }
    return client;
}

static enum status api_approvals(struct api *api)
{
    struct operator_client client = client_of(api);
    AUTO_QUESTIONS struct questions questions = {0};

    if (!api->site->copy)
        operator_list(&client, NULL, false, &questions);
    json_begin_object(&api->json, NULL);
    json_begin_array(&api->json, "approvals");
    /* However many wait, the oldest can be answered, and then the next are listed. */
    for (size_t i = 0; i < questions.count && api->json.length < SERVE_MAX_ANSWER / 8; i++) {
        AUTO_BUF struct buf question = BUF(SERVE_MAX_ANSWER);
        question_json(&question, questions.items[i]);
        json_add_buf(&api->json, NULL, &question);
    }
    json_end_array(&api->json);
    json_add_uint(&api->json, "waiting", questions.count);
    json_add_texts(&api->json, "silent", questions.silent.items, questions.silent.count);
    json_end_object(&api->json);
    return STATUS_OK;
}

static enum status api_decide(struct api *api)
{
    const Portero__ConsoleQuery *query = api->query;
    struct operator_client client = client_of(api);
    bool approve = query->kind == ASKS(APPROVE);

    if (approve && !*query->sha256)
        return answer_error(&api->json, STATUS_BAD_REQUEST,
                            "approving needs the body {\"sha256\": \"HASH\"}, with the hash of the "
                            "request that you saw");
    if (operator_answer(&client, query->subject, *query->sha256 ? query->sha256 : NULL, approve,
                        query->reason, &api->fault) < 0)
        return api_fail(api);
    json_begin_object(&api->json, NULL);
    json_add_text(&api->json, "id", query->subject);
    json_add_text(&api->json, "outcome", approve ? "approved" : "rejected");
    json_end_object(&api->json);
    return STATUS_OK;
}

static enum status api_stop(struct api *api)
{
    struct operator_client client = client_of(api);

    if (operator_stop(&client, api->query->subject, &api->fault) < 0)
        return api_fail(api);
    json_begin_object(&api->json, NULL);
    json_add_text(&api->json, "stopped", api->query->subject);
    json_end_object(&api->json);
    return STATUS_OK;
}

enum {
    READS = 1,
    INSPECTS = 2,
    ACTS = 4,           /* on a live run */
    FILTERED = 8,       /* it takes parameters */
    FOR_APPROVERS = 16, /* who need not be auditors */
    ON_CHANGES = 32,
    TAKES_LONG = 64,
};

static const struct kind {
    api_handler *answer;
    unsigned needs;
} kinds[] = {
    [ASKS(SIMULATE)] = {api_simulate, INSPECTS},
    [ASKS(RUNS)] = {api_runs, READS | FILTERED},
    [ASKS(ACTA)] = {api_acta, READS},
    [ASKS(STOP)] = {api_stop, ACTS | FOR_APPROVERS},
    [ASKS(RECORDS)] = {api_records, READS | FILTERED},
    [ASKS(TRACE)] = {api_trace, READS | INSPECTS | FILTERED},
    [ASKS(APPROVALS)] = {api_approvals, FOR_APPROVERS},
    [ASKS(APPROVE)] = {api_decide, ACTS | FOR_APPROVERS},
    [ASKS(REJECT)] = {api_decide, ACTS | FOR_APPROVERS},
    [ASKS(SPEND)] = {api_spend, 0},
    [ASKS(VERIFY)] = {api_verify, READS | TAKES_LONG},
    [ASKS(METRICS)] = {api_metrics, READS},
    [ASKS(STATUS)] = {api_status, FOR_APPROVERS},
    [ASKS(FATE)] = {api_fate, READS | FILTERED | FOR_APPROVERS},
    [ASKS(CONVERSATION)] = {api_conversation, READS | INSPECTS | FILTERED},
    [ASKS(REPORT)] = {api_report, READS | INSPECTS},
    [ASKS(SPEND_DAYS)] = {api_spend_days, FILTERED},
    [ASKS(REFUSALS)] = {api_refusals, READS | FILTERED},
    [ASKS(CHANGES)] = {api_changes, ON_CHANGES | FILTERED},
    [ASKS(APPLY)] = {api_changes, ON_CHANGES | TAKES_LONG},
    [ASKS(DISCARD)] = {api_changes, ON_CHANGES | TAKES_LONG},
    [ASKS(UNDO)] = {api_changes, ON_CHANGES | TAKES_LONG},
};

static enum status dispatch(struct api *api)
{
    const struct site *site = api->site;
    size_t index = (size_t)api->query->kind;
    const struct kind *kind = index < COUNT(kinds) && kinds[index].answer ? &kinds[index] : NULL;

    if (!kind)
        return answer_error(&api->json, STATUS_NOT_FOUND, "there is no such query");
    if ((kind->needs & ON_CHANGES) && api_bar_to_changes(site))
        return answer_error(&api->json, STATUS_FORBIDDEN, "%s", api_bar_to_changes(site));
    if (site->approver && !site->approver->auditor && !(kind->needs & FOR_APPROVERS))
        return answer_error(&api->json, STATUS_FORBIDDEN,
                            "this token answers requests, and reads nothing else; one from "
                            "`portero token add --auditor` does");
    if (api->query->n_parameters && !(kind->needs & FILTERED))
        return answer_error(&api->json, STATUS_BAD_REQUEST, "this path takes no parameters");
    if (site->copy && (kind->needs & ACTS))
        return answer_error(&api->json, STATUS_FORBIDDEN, "this console only shows a copy");
    alarm(kind->needs & TAKES_LONG ? LONG_SECONDS : ANSWER_SECONDS);
    if ((kind->needs & ON_CHANGES) && reach_changes(api) < 0)
        return api_fail(api);
    if (site->changes >= 0)
        close(site->changes); /* no other query may get at it */
    if ((kind->needs & INSPECTS) &&
        child_start(&api->inspector, "inspect", NULL, -1, &api->fault) < 0)
        return api_fail(api);

    lockdown_syscalls(calls, COUNT(calls));
    if ((kind->needs & READS) &&
        !(api->reader = reader_open(site->copy ? site->copy : site->state_path, site->copy != NULL,
                                    &api->fault)))
        return answer_error(&api->json, STATUS_FAULT, "%s", api->fault.text);
    return kind->answer(api);
}

void api_answer(const struct site *site, const Portero__ConsoleQuery *query, int socket)
{
    struct api api = {.site = site, .query = query, .json = BUF(SERVE_MAX_ANSWER)};

    enum status status = dispatch(&api);
    reader_close(&api.reader);
    if (api.inspector.pid > 0)
        child_finish(&api.inspector, &api.fault);
    if (!api.is_download)
        buf_add_byte(&api.json, '\n');
    answer_send(socket, status, &api.json, api.is_download);
    buf_free(&api.json);
}
