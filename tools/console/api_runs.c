/* The queries about runs. A conversation and a report are made of recorded content, so their
 * records are only picked out here, and portero-inspect unpacks and lays them out. */
#include "broker/query/bundle.h"
#include "broker/query/render.h"
#include "broker/query/runs.h"
#include "proto/json_values.h"
#include "tools/console/parameters.h"

enum {
    MAX_TURNS = 20,               /* of a page */
    MAX_TURN_ATTEMPTS = 200,      /* of a turn; refused and traced ones may take as many again */
    MAX_PART = 1024 * 1024,       /* a longer text is left to `portero conversation` */
    PAGE_TEXT = 2 * 1024 * 1024,  /* no further turn is begun after this */
    MAX_PAGE_TEXT = 2 * PAGE_TEXT /* and no further text is added after this */
};

static bool add_run(void *context, const struct run_summary *run)
{
    struct api *api = context;

    run_summary_json(&api->json, run);
    return !api->json.failed;
}

/* Newest first, and far enough to tell whether more follow the page, which starts at *first. */
static int find_page(struct api *api, const struct parameters *given, struct list *ids,
                     size_t *first)
{
    const char *newer = given->older_than;

    for (uint64_t wanted = given->query.limit + 1;; wanted *= 2) {
        list_free(ids);
        if (runs_find(api->reader, given->query.agent, wanted, ids, &api->fault) < 0)
            return -1;
        for (*first = 0; newer && *first < ids->count && !equal(ids->items[(*first)++], newer);)
            continue;
        if (ids->count < wanted || ids->count - *first > given->query.limit)
            return 0;
    }
}

enum status api_runs(struct api *api)
{
    AUTO_PARAMETERS struct parameters given;
    AUTO_LIST struct list ids = {0};
    size_t first = 0;

    if (!parameters_read(api, " agent limit run live older_than ", &given))
        return STATUS_BAD_REQUEST;
    if (given.live && api->query->n_parameters > 1)
        return answer_error(&api->json, STATUS_BAD_REQUEST, "live takes no other parameter");
    if (given.query.run) {
        char *run = runs_resolve(api->reader, given.query.run, &api->fault);
        if (!run)
            return api_no_run(api);
        list_take(&ids, run);
    } else if (given.live) {
        operator_live_runs(reader_path(api->reader), &ids);
    } else if (find_page(api, &given, &ids, &first) < 0) {
        return api_fail(api);
    }
    bool more = !given.live && ids.count - first > given.query.limit;

    json_begin_object(&api->json, NULL);
    json_begin_array(&api->json, "runs");
    for (size_t i = more ? first + given.query.limit : ids.count; i-- > first;)
        if (runs_describe(api->reader, ids.items[i], add_run, api, &api->fault) < 0)
            return api_fail(api);
    json_end_array(&api->json);
    if (more)
        json_add_bool(&api->json, "more", true);
    json_end_object(&api->json);
    return STATUS_OK;
}

enum status api_acta(struct api *api)
{
    AUTO_FREE char *run = runs_resolve(api->reader, api->query->subject, &api->fault);
    AUTO_ACTA struct acta acta = {0};
    AUTO_BUF struct buf attempts = BUF(SERVE_MAX_ANSWER);

    if (!run)
        return api_no_run(api);
    if (reader_query(api->reader, &(struct query){.run = run}, acta_add, &acta, &api->fault) < 0)
        return api_fail(api);
    acta_json(&attempts, &acta);
    json_begin_object(&api->json, NULL);
    json_add_buf(&api->json, "attempts", &attempts);
    json_end_object(&api->json);
    return STATUS_OK;
}

enum status api_report(struct api *api)
{
    AUTO_FREE char *run = runs_resolve(api->reader, api->query->subject, &api->fault);
    AUTO_BUF struct buf bundle = BUF(SERVE_MAX_INSPECTION - KIB);
    Portero__Inspection inspection = PORTERO__INSPECTION__INIT;

    if (!run)
        return api_no_run(api);
    if (bundle_pack(api->reader, &(struct list){&run, 1}, &bundle, &api->fault) < 0)
        return bundle.failed ? answer_error(&api->json, STATUS_FAULT,
                                            "this run is too long for the console to report on; "
                                            "use `portero report %s`",
                                            run)
                             : api_fail(api);
    inspection.run = run;
    inspection.bundle = (ProtobufCBinaryData){bundle.length, bundle.data};
    enum status status = api_inspect(api, NULL, &inspection);
    api->is_download = status == STATUS_OK;
    return status ? status : api_fail(api);
}

/* One page of a conversation, as the records and blobs that make it up. */
struct excerpt {
    struct api *api;
    struct {
        uint64_t request, attempts;
    } turns[MAX_TURNS];
    size_t count, limit, text;
    uint64_t last; /* the seq of its last TURN */
    bool more;
    Portero__Inspection inspection;
    struct fates attempts;
};

static void excerpt_free(struct excerpt *excerpt)
{
    Portero__Inspection *inspection = &excerpt->inspection;

    while (inspection->n_records)
        wire_free(&inspection->records[--inspection->n_records]);
    while (inspection->n_blobs)
        free(inspection->blobs[--inspection->n_blobs].data);
    free(inspection->records);
    free(inspection->blobs);
    fates_free(&excerpt->attempts);
}

static void add_record(struct excerpt *excerpt, const Record *record)
{
    Portero__Inspection *inspection = &excerpt->inspection;

    for (size_t i = 0; i < inspection->n_records; i++)
        if (inspection->records[i]->seq == record->seq)
            return;
    *APPEND(inspection->records, inspection->n_records) = wire_copy(&record->base);
}

/* An attempt, with its fate. One that was pruned is passed over. */
static void add_attempt(struct excerpt *excerpt, uint64_t seq)
{
    AUTO_MESSAGE Record *attempt = reader_get(excerpt->api->reader, seq, &(struct fault){0});

    if (attempt) {
        add_record(excerpt, attempt);
        fates_add(&excerpt->attempts, attempt);
    }
}

static void add_texts(struct excerpt *excerpt, Portero__Turn__Part *const *parts, size_t count)
{
    for (size_t i = 0; i < count && excerpt->text < MAX_PAGE_TEXT; i++) {
        const Portero__Turn__Part *part = parts[i];
        ProtobufCBinaryData name = part->gzip_sha256.len ? part->gzip_sha256 : part->sha256;
        AUTO_BUF struct buf blob = BUF(MAX_PART);

        if (!part->is_kept || part->length > MAX_PART ||
            !reader_blob(excerpt->api->reader, name, &blob))
            continue;
        excerpt->text += part->length;
        *APPEND(excerpt->inspection.blobs, excerpt->inspection.n_blobs) =
            (ProtobufCBinaryData){blob.length, blob.data};
        blob = BUF(0);
    }
}

static bool add_turn(void *context, const Record *record)
{
    struct excerpt *excerpt = context;
    const Portero__Turn *turn = record->exchange;

    if (!turn)
        return true;
    if ((excerpt->more = excerpt->count == excerpt->limit || excerpt->text > PAGE_TEXT))
        return false;
    excerpt->turns[excerpt->count++].request = record->ref;
    excerpt->last = record->seq;
    add_record(excerpt, record);
    add_attempt(excerpt, record->ref);
    add_texts(excerpt, turn->reply, turn->n_reply);
    add_texts(excerpt, turn->request, turn->n_request);
    return true;
}

/* An attempt's tool call is stored with it, or in a CAUSE. */
static bool add_link(void *context, const Record *record)
{
    struct excerpt *excerpt = context;
    bool stands_out = record->trigger || outcome_refuses(record->outcome);

    for (size_t i = 0; *record->tool_call && i < excerpt->count; i++) {
        uint64_t *count = &excerpt->turns[i].attempts;
        if (excerpt->turns[i].request != record->turn)
            continue;
        if (++*count <= MAX_TURN_ATTEMPTS ||
            (stands_out && excerpt->attempts.count < 2 * MAX_TURN_ATTEMPTS * excerpt->count)) {
            add_record(excerpt, record);
            add_attempt(excerpt, record->kind == KIND(CAUSE) ? record->ref : record->seq);
        }
    }
    return true;
}

/* Who made each request to the model, and whether its attempts may be cut short. */
static void add_requests(struct api *api, const struct excerpt *excerpt)
{
    json_begin_array(&api->json, "requests");
    for (size_t i = 0; i < excerpt->count; i++) {
        AUTO_MESSAGE Record *request =
            reader_get(api->reader, excerpt->turns[i].request, &api->fault);
        json_begin_object(&api->json, NULL);
        json_add_uint(&api->json, "seq", excerpt->turns[i].request);
        json_add_text(&api->json, "agent", request ? request->agent : "");
        json_add_text(&api->json, "parent", request ? request->parent : "");
        json_add_bool(&api->json, "more_attempts", excerpt->turns[i].attempts > MAX_TURN_ATTEMPTS);
        json_end_object(&api->json);
    }
    json_end_array(&api->json);
}

enum status api_conversation(struct api *api)
{
    __attribute__((cleanup(excerpt_free))) struct excerpt excerpt = {
        .api = api, .inspection = PORTERO__INSPECTION__INIT};
    AUTO_PARAMETERS struct parameters given;

    if (!parameters_read(api, " after limit ", &given))
        return STATUS_BAD_REQUEST;
    AUTO_FREE char *run = runs_resolve(api->reader, api->query->subject, &api->fault);
    if (!run)
        return api_no_run(api);
    struct query turns = {.run = run, .kind = KIND(TURN), .after = given.query.after};
    struct query links = {.run = run, .after = UINT64_MAX};

    excerpt.inspection.run = run;
    excerpt.limit = given.query.limit < MAX_TURNS ? given.query.limit : MAX_TURNS;
    if (reader_query(api->reader, &turns, add_turn, &excerpt, &api->fault) < 0)
        return api_fail(api);
    for (size_t i = 0; i < excerpt.count; i++)
        if (excerpt.turns[i].request < links.after)
            links.after = excerpt.turns[i].request;
    json_begin_object(&api->json, NULL);
    if (reader_query(api->reader, &links, add_link, &excerpt, &api->fault) < 0 ||
        !api_inspect(api, "turns", &excerpt.inspection) ||
        api_add_fates(api, &excerpt.attempts) < 0)
        return api_fail(api);
    add_requests(api, &excerpt);
    if (excerpt.more)
        json_add_uint(&api->json, "after", excerpt.last);
    json_end_object(&api->json);
    return STATUS_OK;
}
