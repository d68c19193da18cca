/* One query, in a process of its own, after its token was checked: the table of queries, and those
 * about live runs. Whatever must look into content is left to portero-inspect. */
#include "tools/console/api.h"

#include "broker/query/runs.h"
#include "broker/query/spend.h"
#include "proto/json_values.h"
#include "proto/lockdown.h"

enum {
    ANSWER_SECONDS = 60,
    VERIFY_SECONDS = 900,
};

static const int calls[] = {
    SCMP_SYS(openat),    SCMP_SYS(newfstatat), SCMP_SYS(statx),      SCMP_SYS(getdents64),
    SCMP_SYS(pread64),   SCMP_SYS(flock),      SCMP_SYS(fstatfs),    SCMP_SYS(ftruncate),
    SCMP_SYS(socket),    SCMP_SYS(connect),    SCMP_SYS(unlinkat),   SCMP_SYS(faccessat),
    SCMP_SYS(access),    SCMP_SYS(geteuid),    SCMP_SYS(faccessat2), SCMP_SYS(uname),
    SCMP_SYS(kill),      SCMP_SYS(wait4),      SCMP_SYS(mkdirat),    SCMP_SYS(set_robust_list),
    SCMP_SYS(fallocate),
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

enum status api_inspect(struct api *api, const char *name, const Portero__Inspection *inspection)
{
    int socket = api->inspector.socket;
    AUTO_MESSAGE Portero__ConsoleAnswer *answer =
        wire_send(socket, &inspection->base, NULL, 0) < 0
            ? NULL
            : wire_receive(socket, &portero__console_answer__descriptor, SERVE_MAX_ANSWER, NULL);

    child_finish(&api->inspector, &api->fault);
    if (!answer)
        return 0;
    json_add_raw(&api->json, name, answer->json.data, answer->json.len);
    return answer->status == STATUS_OK ? STATUS_OK : STATUS_BAD_REQUEST;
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

static enum status api_spend(struct api *api)
{
    AUTO_FREE char *report =
        api->site->copy ? xstrdup("[]") : spend_report(api->site->state, &api->fault);

    if (!report)
        return api_fail(api);
    json_begin_object(&api->json, NULL);
    json_add_raw(&api->json, "secrets", report, strlen(report));
    json_end_object(&api->json);
    return STATUS_OK;
}

enum {
    READS = 1,
    INSPECTS = 2,
    ACTS = 4,           /* on a live run */
    FILTERED = 8,       /* it takes parameters */
    FOR_APPROVERS = 16, /* who need not be auditors */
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
    [ASKS(VERIFY)] = {api_verify, READS},
};

static enum status dispatch(struct api *api)
{
    const struct site *site = api->site;
    size_t index = (size_t)api->query->kind;
    const struct kind *kind = index < COUNT(kinds) && kinds[index].answer ? &kinds[index] : NULL;

    if (!kind)
        return answer_error(&api->json, STATUS_NOT_FOUND, "there is no such query");
    if (site->approver && !site->approver->auditor && !(kind->needs & FOR_APPROVERS))
        return answer_error(&api->json, STATUS_FORBIDDEN,
                            "this token answers requests, and reads nothing else; one from "
                            "`portero token add --auditor` does");
    if (api->query->n_parameters && !(kind->needs & FILTERED))
        return answer_error(&api->json, STATUS_BAD_REQUEST, "this path takes no parameters");
    if (site->copy && (kind->needs & ACTS))
        return answer_error(&api->json, STATUS_FORBIDDEN, "this console only shows a copy");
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

    alarm(query->kind == ASKS(VERIFY) ? VERIFY_SECONDS : ANSWER_SECONDS);
    enum status status = dispatch(&api);
    reader_close(&api.reader);
    if (api.inspector.pid > 0)
        child_finish(&api.inspector, &api.fault);
    buf_add_byte(&api.json, '\n');
    answer_send(socket, status, &api.json);
    buf_free(&api.json);
}
