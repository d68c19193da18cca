/* The queries about records, and about the store as a whole. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "broker/query/cause.h"
#include "broker/query/find.h"
#include "broker/query/render.h"
#include "broker/query/runs.h"
#include "broker/query/verify.h"
#include "broker/record/db.h"
#include "proto/json_values.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/console/parameters.h"

enum {
    MAX_RELATED = 200,
    MAX_REQUEST = 8 * 1024 * 1024,
};

int api_add_fates(struct api *api, struct fates *fates)
{
    if (fates_find(fates, api->reader, &api->fault) < 0)
        return -1;
    json_begin_object(&api->json, "fates");
    for (size_t i = 0; i < fates->count; i++) {
        AUTO_FREE char *seq = xformat("%" PRIu64, fates->items[i].record->seq);
        fate_json(&api->json, seq, &fates->items[i], api->reader);
    }
    json_end_object(&api->json);
    return 0;
}

struct page {
    struct api *api;
    struct fates *fates; /* gets each record, unless it is NULL */
    bool folded;         /* follow-ups are left to the fate of what they follow */
    bool keeps_answers;  /* but a filter by outcome finds an answer, and not its attempt */
    uint64_t left;
    bool more;
};

static bool add_to_page(void *context, const Record *record)
{
    struct page *page = context;
    struct buf *json = &page->api->json;

    if (page->folded && record->ref && !(page->keeps_answers && record->kind == KIND(ATTEMPT)))
        return true;
    page->more = page->left-- == 0 || json->length > SERVE_MAX_ANSWER / 8;
    if (page->more)
        return false;
    record_json(json, NULL, record, page->api->reader);
    if (page->fates)
        fates_add(page->fates, record);
    return true;
}

/* Appends `"name":[...]`. Returns 1 if more records match than were added. */
static int add_records(struct page page, const char *name, struct query query)
{
    struct api *api = page.api;

    page.left = query.limit;
    page.keeps_answers = query.refused || query.outcome;
    query.limit = page.folded ? 0 : query.limit + 1;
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
        "after before order limit fates folded ";
    AUTO_PARAMETERS struct parameters given;
    AUTO_FATES struct fates fates = {0};
    AUTO_FREE char *run = NULL;

    if (!parameters_read(api, names, &given))
        return STATUS_BAD_REQUEST;
    if (given.query.run && !(run = runs_resolve(api->reader, given.query.run, &api->fault)))
        return api_no_run(api);
    given.query.run = run;

    json_begin_object(&api->json, NULL);
    struct page page = {.api = api, .fates = given.fates ? &fates : NULL, .folded = given.folded};
    int more = add_records(page, "records", given.query);
    if (more < 0 || (given.fates && api_add_fates(api, &fates) < 0))
        return api_fail(api);
    json_add_bool(&api->json, "more", more);
    json_end_object(&api->json);
    return STATUS_OK;
}

/* As text, not as JSON: nothing here has checked what a store holds. */
static void add_request(struct api *api, const Record *record)
{
    AUTO_BUF struct buf request = BUF(MAX_REQUEST);

    if (reader_blob(api->reader, record->request_sha256, &request))
        json_add_bytes(&api->json, "request_text", request.data, request.length);
    else if (record->request_sha256.len)
        json_add_null(&api->json, "request_text");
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
    AUTO_PARAMETERS struct parameters given;
    AUTO_FATES struct fates fates = {0};
    struct page page = {.api = api, .fates = &fates};
    uint64_t seq;

    if (!parameters_read(api, " candidate ", &given))
        return STATUS_BAD_REQUEST;
    if (!text_to_number(api->query->subject, INT64_MAX, &seq))
        return answer_error(&api->json, STATUS_BAD_REQUEST, "a record is named by its number");
    AUTO_MESSAGE Record *record = reader_get_explained(api->reader, seq, &api->fault);
    if (!record)
        return api_fail(api);
    if (given.candidate > record->n_candidates)
        return answer_error(&api->json, STATUS_NOT_FOUND, "this record has %zu further candidates",
                            record->n_candidates);
    const Portero__Trigger *trigger =
        given.candidate ? record->candidates[given.candidate - 1] : record->trigger;

    json_begin_object(&api->json, NULL);
    record_json(&api->json, "record", record, api->reader);
    fates_add(&fates, record);
    add_request(api, record);
    json_begin_array(&api->json, "triggers");
    for (size_t i = 0; record->trigger && i <= record->n_candidates; i++)
        trigger_json(&api->json, NULL, i ? record->candidates[i - 1] : record->trigger,
                     api->reader);
    json_end_array(&api->json);
    if (add_records((struct page){.api = api}, "followups",
                    (struct query){.ref = seq, .limit = MAX_RELATED}) < 0)
        return api_fail(api);
    if (trigger && trigger->sha256.len == SHA256_SIZE) {
        struct query same = {.source_sha256 = trigger->sha256.data, .limit = MAX_RELATED};
        int more = add_records(page, "related", same);
        if (more < 0)
            return api_fail(api);
        json_add_bool(&api->json, "more_related", more);
        add_source(api, trigger);
    } else {
        json_add_texts(&api->json, "related", NULL, 0);
        json_add_null(&api->json, "pieces");
    }
    if (api_add_fates(api, &fates) < 0)
        return api_fail(api);
    json_end_object(&api->json);
    return STATUS_OK;
}

/* An approver reads no records, but learns what came of a request whose hash they were shown. */
enum status api_fate(struct api *api)
{
    AUTO_PARAMETERS struct parameters given;
    AUTO_FATES struct fates fates = {0};
    uint64_t seq;

    if (!parameters_read(api, " sha256 ", &given))
        return STATUS_BAD_REQUEST;
    if (!text_to_number(api->query->subject, INT64_MAX, &seq) ||
        given.query.sha256.digits != 2 * SHA256_SIZE)
        return answer_error(&api->json, STATUS_BAD_REQUEST,
                            "give a request's `seq`, and all of its hash as sha256");
    AUTO_MESSAGE Record *record = reader_get(api->reader, seq, &api->fault);
    if (!record && api->fault.code != ENOENT)
        return api_fail(api);
    if (!record || !hash_starts_with(record->request_sha256, &given.query.sha256))
        return answer_error(&api->json, STATUS_NOT_FOUND, "there is no such request");
    fates_add(&fates, record);
    if (fates_find(&fates, api->reader, &api->fault) < 0)
        return api_fail(api);
    fate_json(&api->json, NULL, fates.items, NULL);
    return STATUS_OK;
}

/* What tells a page that the store has grown, or was written to or replaced in some other way. */
static void add_store(struct api *api, const char *path)
{
    AUTO_FREE char *data = path_join(path, DATA_FILE);
    AUTO_LIST struct list live = {0};
    struct store_status status;
    struct stat file = {0};

    stat(data, &file);
    AUTO_FREE char *stamp = xformat("%ju.%jd.%ld", (uintmax_t)file.st_ino,
                                    (intmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    json_add_text(&api->json, "stamp", stamp);
    operator_live_runs(path, &live);
    json_add_texts(&api->json, "live", live.items, live.count);
    /* A store that cannot be read must not hide what waits for an answer. */
    if (!(api->reader = reader_open(path, api->site->copy != NULL, &api->fault)) ||
        reader_status(api->reader, &status, &api->fault) < 0) {
        json_add_text(&api->json, "problem", api->fault.text);
        return;
    }
    json_add_uint(&api->json, "records", status.size);
    json_add_text(&api->json, "key", status.key);
}

enum status api_status(struct api *api)
{
    const struct site *site = api->site;
    bool reads = !site->approver || site->approver->auditor;

    json_begin_object(&api->json, NULL);
    json_add_bool(&api->json, "reads", reads);
    if (api_bar_to_changes(site))
        json_add_text(&api->json, "no_changes", api_bar_to_changes(site));
    if (site->copy)
        json_add_text(&api->json, "copy", site->copy);
    if (reads)
        add_store(api, site->copy ? site->copy : site->state_path);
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
