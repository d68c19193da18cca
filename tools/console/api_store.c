/* The queries that read the store. Their parameters come from someone who holds the token. */
#include "broker/query/cause.h"
#include "broker/query/filter.h"
#include "broker/query/find.h"
#include "broker/query/render.h"
#include "broker/query/runs.h"
#include "broker/query/verify.h"
#include "proto/json_values.h"
#include "proto/text.h"
#include "tools/console/api.h"

enum {
    USUAL_LIMIT = 100,
    MAX_LIMIT = 10000,
    MAX_RELATED = 200,
};

struct filter {
    struct query query;
    uint64_t candidate;
};

static void filter_free(struct filter *filter)
{
    query_free(&filter->query);
}
#define AUTO_FILTER __attribute__((cleanup(filter_free)))

/* The filters of `portero log`, and those that only paging and the console need. */
static int filter_set(struct filter *filter, const char *name, const char *value,
                      struct fault *fault)
{
    struct query *query = &filter->query;

    if (equal(name, "before") || equal(name, "candidate")) {
        uint64_t *number = equal(name, "before") ? &query->before : &filter->candidate;
        return text_to_number(value, INT64_MAX, number) ? 0 : fail(fault, "give a whole number");
    }
    if (equal(name, "refused")) {
        query->refused = !*value || equal(value, "true") || equal(value, "1");
        return query->refused || equal(value, "false") ? 0 : fail(fault, "give true or false");
    }
    if (equal(name, "order")) {
        query->newest_first = equal(value, "newest");
        return query->newest_first || equal(value, "oldest") ? 0
                                                             : fail(fault, "give oldest or newest");
    }
    if (query_set(query, name, value, fault) < 0)
        return -1;
    return query->limit && query->limit <= MAX_LIMIT ? 0 : fail(fault, "give 1 to %d", MAX_LIMIT);
}

/* `names` are the parameters that this path takes, each between spaces. */
static bool filter_read(struct api *api, const char *names, struct filter *filter)
{
    *filter = (struct filter){.query.limit = USUAL_LIMIT};
    for (size_t i = 0; i < api->query->n_parameters; i++) {
        const Portero__ConsoleQuery__Parameter *given = api->query->parameters[i];
        AUTO_FREE char *word = xformat(" %s ", given->name);

        if (strchr(given->name, ' ') || !strstr(names, word)) {
            answer_error(&api->json, STATUS_BAD_REQUEST, "\"%.80s\" is not one of:%.*s",
                         given->name, (int)strlen(names) - 1, names);
            return false;
        }
        if (filter_set(filter, given->name, given->value, &api->fault) < 0) {
            answer_error(&api->json, STATUS_BAD_REQUEST, "%s: %s", given->name, api->fault.text);
            return false;
        }
    }
    return true;
}

static bool add_run(void *context, const struct run_summary *run)
{
    struct api *api = context;

    run_summary_json(&api->json, run);
    return !api->json.failed;
}

enum status api_runs(struct api *api)
{
    struct filter filter;

    if (!filter_read(api, " agent limit run ", &filter))
        return STATUS_BAD_REQUEST;
    const struct query *query = &filter.query;
    AUTO_FREE char *run = query->run ? runs_resolve(api->reader, query->run, &api->fault) : NULL;
    if (query->run && !run)
        return answer_error(&api->json, STATUS_NOT_FOUND, "%s", api->fault.text);

    json_begin_object(&api->json, NULL);
    json_begin_array(&api->json, "runs");
    if ((run ? runs_describe(api->reader, run, add_run, api, &api->fault)
             : runs_list(api->reader, query->agent, query->limit, add_run, api, &api->fault)) < 0)
        return api_fail(api);
    json_end_array(&api->json);
    json_end_object(&api->json);
    return STATUS_OK;
}

enum status api_acta(struct api *api)
{
    AUTO_FREE char *run = runs_resolve(api->reader, api->query->subject, &api->fault);
    AUTO_ACTA struct acta acta = {0};
    AUTO_BUF struct buf attempts = BUF(SERVE_MAX_ANSWER);

    if (!run)
        return answer_error(&api->json, STATUS_NOT_FOUND, "%s", api->fault.text);
    if (reader_query(api->reader, &(struct query){.run = run}, acta_add, &acta, &api->fault) < 0)
        return api_fail(api);
    acta_json(&attempts, &acta);
    json_begin_object(&api->json, NULL);
    json_add_buf(&api->json, "attempts", &attempts);
    json_end_object(&api->json);
    return STATUS_OK;
}

struct page {
    struct api *api;
    uint64_t left;
    bool more;
};

static bool add_to_page(void *context, const Record *record)
{
    struct page *page = context;
    struct buf *json = &page->api->json;

    page->more = page->left-- == 0 || json->length > SERVE_MAX_ANSWER / 8;
    if (!page->more)
        record_json(&page->api->json, NULL, record, page->api->reader);
    return !page->more;
}

/* Appends `"name":[...]`. Returns 1 if more records match than were added. */
static int add_records(struct api *api, const char *name, struct query query)
{
    struct page page = {api, query.limit++, false};

    json_begin_array(&api->json, name);
    if (reader_find(api->reader, &query, ALL_NEWS, add_to_page, &page, &api->fault) < 0)
        return -1;
    json_end_array(&api->json);
    return page.more;
}

enum status api_records(struct api *api)
{
    static const char names[] =
        " run agent uid tool outcome refused target sha256 source arg kind via ref since until "
        "after before order limit ";
    AUTO_FILTER struct filter filter;
    AUTO_FREE char *run = NULL;

    if (!filter_read(api, names, &filter))
        return STATUS_BAD_REQUEST;
    if (filter.query.run && !(run = runs_resolve(api->reader, filter.query.run, &api->fault)))
        return answer_error(&api->json, STATUS_NOT_FOUND, "%s", api->fault.text);
    filter.query.run = run;

    json_begin_object(&api->json, NULL);
    int more = add_records(api, "records", filter.query);
    if (more < 0)
        return api_fail(api);
    json_add_bool(&api->json, "more", more);
    json_end_object(&api->json);
    return STATUS_OK;
}

static void add_source(struct api *api, const Portero__Trigger *trigger)
{
    Portero__Inspection inspection = PORTERO__INSPECTION__INIT;
    Portero__Inspection__Source source = PORTERO__INSPECTION__SOURCE__INIT;
    AUTO_FREE char *name = xstrndup((const char *)trigger->source.data, trigger->source.len);
    AUTO_BUF struct buf content = BUF(SERVE_MAX_BODY);
    bool kept = reader_blob(api->reader, trigger_snapshot(trigger), &content);

    source.name = name;
    source.content = (ProtobufCBinaryData){content.length, content.data};
    source.offset = trigger->offset - trigger->part_offset;
    source.length = trigger->length;
    inspection.reveal = &source;

    if (kept && api_inspect(api, "pieces", &inspection))
        return;
    json_add_null(&api->json, "pieces");
    json_add_text(&api->json, "missing",
                  kept ? api->fault.text : "the store has no snapshot of it");
}

enum status api_trace(struct api *api)
{
    struct filter filter;
    uint64_t seq;

    if (!filter_read(api, " candidate ", &filter))
        return STATUS_BAD_REQUEST;
    if (!text_to_number(api->query->subject, INT64_MAX, &seq))
        return answer_error(&api->json, STATUS_BAD_REQUEST, "a record is named by its number");
    AUTO_MESSAGE Record *record = reader_get_explained(api->reader, seq, &api->fault);
    if (!record)
        return api_fail(api);
    if (filter.candidate > record->n_candidates)
        return answer_error(&api->json, STATUS_NOT_FOUND, "this record has %zu further candidates",
                            record->n_candidates);
    const Portero__Trigger *trigger =
        filter.candidate ? record->candidates[filter.candidate - 1] : record->trigger;

    json_begin_object(&api->json, NULL);
    record_json(&api->json, "record", record, api->reader);
    json_begin_array(&api->json, "triggers");
    for (size_t i = 0; record->trigger && i <= record->n_candidates; i++)
        trigger_json(&api->json, NULL, i ? record->candidates[i - 1] : record->trigger,
                     api->reader);
    json_end_array(&api->json);
    if (add_records(api, "followups", (struct query){.ref = seq, .limit = MAX_RELATED}) < 0)
        return api_fail(api);
    if (trigger && trigger->sha256.len == SHA256_SIZE) {
        struct query same = {.source_sha256 = trigger->sha256.data, .limit = MAX_RELATED};
        if (add_records(api, "related", same) < 0)
            return api_fail(api);
        add_source(api, trigger);
    } else {
        json_add_texts(&api->json, "related", NULL, 0);
        json_add_null(&api->json, "pieces");
    }
    json_end_object(&api->json);
    return STATUS_OK;
}

enum status api_verify(struct api *api)
{
    struct verification found = {0};
    bool absent = reader_status(api->reader, &found.status, &api->fault) == 0 &&
                  !*found.status.key && !found.status.size;
    bool sound = store_verify(api->reader, &found, &api->fault) == 0;

    json_begin_object(&api->json, NULL);
    json_add_bool(&api->json, "verified", sound);
    json_add_uint(&api->json, "records", found.status.size);
    json_add_uint(&api->json, "pruned", found.status.erased);
    json_add_text(&api->json, "key", found.status.key);
    json_add_text(&api->json, "checkpoint", found.status.checkpoint);
    if (absent && !sound)
        json_add_bool(&api->json, "absent", true);
    if (!sound)
        json_add_text(&api->json, "problem", api->fault.text);
    json_end_object(&api->json);
    return STATUS_OK;
}
