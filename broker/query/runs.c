#include "broker/query/runs.h"

#include <search.h>

#include "broker/query/live.h"
#include "broker/query/render.h"
#include "proto/json_values.h"

enum {
    OLDEST_LOOKED_AT = 4096,
    MAX_SUB_AGENTS = 100,
};

static int compare_text(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void keep(void *id UNUSED)
{
}

bool run_finder_add(struct run_finder *finder, const char *id)
{
    struct list *ids = finder->ids;

    if (*id && !tfind(id, &finder->seen, compare_text)) {
        list_add(ids, id);
        if (!tsearch(ids->items[ids->count - 1], &finder->seen, compare_text))
            die("out of memory");
    }
    return ids->count < finder->limit;
}

bool run_finder_visit(void *finder, const Record *record)
{
    return run_finder_add(finder, record->run);
}

void run_finder_end(struct run_finder *finder)
{
    tdestroy(take_pointer(&finder->seen), keep);
}

/* Newest first. Runs whose start was pruned come last: they are known by their end, by being live,
 * or by having one of the oldest records that are left. */
int runs_find(struct reader *reader, const char *agent, uint64_t limit, struct list *ids,
              struct fault *fault)
{
    struct run_finder finder = {.ids = ids, .limit = limit ? limit : UINT64_MAX};
    AUTO_LIST struct list live = {0};
    struct store_status status;
    int result = reader_status(reader, &status, fault);

    if (status.erased)
        operator_live_runs(reader_path(reader), &live);
    for (size_t step = 0; step < (status.erased ? 3 + live.count : 1); step++) {
        struct query query = {.agent = agent, .before = status.size + 1, .newest_first = true};
        if (step < 2) {
            query.kind = step ? KIND(END) : KIND(START);
        } else if (step == 2) {
            query.before = status.erased + OLDEST_LOOKED_AT;
        } else {
            query.run = live.items[step - 3];
            query.limit = 1;
        }
        if (result == 0 && ids->count < finder.limit)
            result = reader_query(reader, &query, run_finder_visit, &finder, fault);
    }
    /* A sub-agent has no start of its own. */
    if (result == 0 && agent && !ids->count)
        result = reader_query(reader, &(struct query){.agent = agent, .newest_first = true},
                              run_finder_visit, &finder, fault);
    run_finder_end(&finder);
    return result;
}

static bool note_found(void *found, const Record *record UNUSED)
{
    *(bool *)found = true;
    return false;
}

char *runs_resolve(struct reader *reader, const char *name, struct fault *fault)
{
    bool last = !name || equal(name, "last"), exact = false;
    AUTO_LIST struct list ids = {0};
    const char *found = NULL;

    if (!last && *name &&
        reader_query(reader, &(struct query){.run = name, .limit = 1}, note_found, &exact, fault) <
            0)
        return NULL;
    if (exact)
        return xstrdup(name);
    if (runs_find(reader, NULL, last ? 1 : 0, &ids, fault) < 0)
        return NULL;
    for (size_t i = 0; i < ids.count; i++) {
        if (!last && !(*name && starts_with(ids.items[i], name)))
            continue;
        if (found) {
            fault_set(fault, 0, "both %s and %s begin with \"%s\"; give more of the id", found,
                      ids.items[i], name);
            return NULL;
        }
        found = ids.items[i];
    }
    if (found)
        return xstrdup(found);
    struct store_status status;
    bool pruned = reader_status(reader, &status, fault) == 0 && status.erased;
    if (!last)
        fault_set(fault, 0, "there is no run \"%s\"%s; `portero runs` lists them", name,
                  pruned ? ", or it was pruned" : "");
    else if (pruned)
        fault_set(fault, 0,
                  "no run is left on record in %s, which was pruned; `portero log --kind prune` "
                  "says when",
                  reader_path(reader));
    else
        fault_set(fault, 0, "no run is on record in %s yet", reader_path(reader));
    fault->code = ENOENT;
    return NULL;
}

struct tally {
    uint64_t start, end, attempts, refused;
    char *agent;
    struct list sub_agents, parents;
};

static bool tally_record(void *context, const Record *record)
{
    struct tally *tally = context;
    bool repeat = record->kind == KIND(REPEAT);
    uint64_t weight = !record_is_notable(record) ? 0 : repeat ? record->count : 1;

    if (!*record->parent && !tally->agent)
        tally->agent = xstrdup(record->agent);
    if (*record->parent && tally->sub_agents.count < MAX_SUB_AGENTS &&
        !list_has(&tally->sub_agents, record->agent)) {
        list_add(&tally->sub_agents, record->agent);
        list_add(&tally->parents, record->parent);
    }
    tally->start = record->kind == KIND(START) ? record->seq : tally->start;
    tally->end = record->kind == KIND(END) ? record->seq : tally->end;
    tally->attempts += repeat || !record->ref ? weight : 0;
    tally->refused += outcome_refuses(record->outcome) ? weight : 0;
    return true;
}

/* 1 to go on, 0 to stop. `live` was taken first, so a run that ends meanwhile shows its end. */
static int describe(struct reader *reader, const char *id, const struct list *live,
                    run_visitor *visit, void *context, struct fault *fault)
{
    struct tally tally = {0};
    int result = reader_query(reader, &(struct query){.run = id}, tally_record, &tally, fault);
    AUTO_FREE char *agent = tally.agent;
    AUTO_LIST struct list sub_agents = tally.sub_agents, parents = tally.parents;
    if (result < 0)
        return -1;
    AUTO_MESSAGE Record *start = reader_get(reader, tally.start, fault);
    AUTO_MESSAGE Record *end = reader_get(reader, tally.end, fault);
    const char *open = list_has(live, id) ? "live" : "killed";
    struct run_summary run = {
        .id = id,
        .agent = agent ? agent : "",
        .state = end ? "finished" : open,
        .start = start,
        .end = end,
        .attempts = tally.attempts,
        .refused = tally.refused,
        .sub_agents = sub_agents,
        .parents = parents,
    };
    return visit(context, &run);
}

int runs_describe(struct reader *reader, const char *id, run_visitor *visit, void *context,
                  struct fault *fault)
{
    AUTO_LIST struct list live = {0};

    operator_live_runs(reader_path(reader), &live);
    return describe(reader, id, &live, visit, context, fault) < 0 ? -1 : 0;
}

int runs_list(struct reader *reader, const char *agent, uint64_t limit, run_visitor *visit,
              void *context, struct fault *fault)
{
    AUTO_LIST struct list ids = {0}, live = {0};
    int going = 1;

    if (runs_find(reader, agent, limit, &ids, fault) < 0)
        return -1;
    operator_live_runs(reader_path(reader), &live);
    for (size_t i = ids.count; i-- > 0 && going > 0;)
        going = describe(reader, ids.items[i], &live, visit, context, fault);
    return going < 0 ? -1 : 0;
}

void run_summary_json(struct buf *out, const struct run_summary *run)
{
    const Portero__Start *start = run->start ? run->start->start : NULL;
    const Portero__Result *result = run->end ? run->end->result : NULL;

    json_begin_object(out, NULL);
    json_add_text(out, "run", run->id);
    json_add_text(out, "agent", run->agent);
    if (run->sub_agents.count) {
        json_add_texts(out, "sub_agents", run->sub_agents.items, run->sub_agents.count);
        json_add_texts(out, "parents", run->parents.items, run->parents.count);
    }
    json_add_text(out, "state", run->state);
    if (run->stage)
        json_add_text(out, "stage", "waiting");
    if (run->stage && *run->stage)
        json_add_text(out, "stage_name", run->stage);
    if (run->start)
        json_add_time(out, "started", run->start->time_ns);
    if (run->end) {
        json_add_time(out, "ended", run->end->time_ns);
        json_add_int(out, "status", result ? result->status : 0);
    }
    if (result && *result->error)
        json_add_text(out, "error", result->error);
    json_add_int(out, "attempts", (int64_t)run->attempts);
    json_add_int(out, "refused", (int64_t)run->refused);
    if (start) {
        argv_json(out, start);
        json_add_int(out, "uid", start->uid);
        if (*run->start->requester)
            json_add_text(out, "requester", run->start->requester);
        if (*run->start->profile)
            json_add_text(out, "profile", run->start->profile);
        json_add_bytes(out, "cwd", start->cwd.data, start->cwd.len);
    }
    json_end_object(out);
}
