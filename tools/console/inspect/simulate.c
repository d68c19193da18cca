/* POST /api/run: a run that never happens. It goes through the broker's own grant_parse(), decide()
 * and analysis, in a made-up place where no path is a symbolic link. */
#include <jansson.h>

#include "broker/policy/decide.h"
#include "broker/query/render.h"
#include "broker/shared/document.h"
#include "broker/workers/content/analysis.h"
#include "proto/json_values.h"
#include "tools/console/inspect/inspect.h"
#include "tools/grant/load.h"

enum {
    MAX_STEPS = 10000
};

static const struct grant_site site = {
    .cwd = "/project",
    .home = "/home/agent",
    .state = "/home/agent/.local/state/portero",
};

struct simulation {
    json_t *steps;
    struct grant *grant;
    struct run_state state;
    struct analysis *analysis;
    struct leak_rules *leaks;
    struct acta acta;
    struct fault fault;
};

/* NULL unless it is a string without NUL. */
static const char *text_of(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static const char *other_key(json_t *object, const char *first, const char *second)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value)
        if (!equal(key, first) && !equal(key, second))
            return key;
    return NULL;
}

/* `arg` is one line, the arguments one by one, or absent. */
static bool read_request(struct request *request, const char *tool, const json_t *arg)
{
    AUTO_LIST struct list args = {0};

    if (text_of(arg)) {
        request_parse_line(request, tool, text_of(arg), site.cwd, site.home);
        return true;
    }
    if (arg && !json_is_null(arg) && !json_is_array(arg))
        return false;
    for (size_t i = 0; i < json_array_size(arg); i++) {
        if (!text_of(json_array_get(arg, i)))
            return false;
        list_add(&args, text_of(json_array_get(arg, i)));
    }
    request_parse(request, tool, args.items, args.count, site.cwd, site.home);
    return true;
}

static void add_attempt(struct simulation *run, const struct request *request, Outcome outcome)
{
    struct question question = {.tool = request->tool,
                                .arg = request->arg,
                                .target = request->target,
                                .cwd = site.cwd,
                                .home = site.home};
    Portero__Trigger trigger = PORTERO__TRIGGER__INIT;
    Record record = PORTERO__RECORD__INIT;
    struct findings findings = {0};

    if (!outcome_permits(outcome))
        analysis_attribute(run->analysis, &question, &findings);
    if (findings.count) {
        const json_t *read = json_array_get(run->steps, findings.items[0].id - 1);
        trigger.source = wire_bytes(text_of(json_object_get(read, "from")));
        trigger.basis = findings.items[0].basis;
        record.trigger = &trigger;
    }
    record.kind = KIND(ATTEMPT);
    record.via = VIA(BROKER);
    record.time_ns = (int64_t)++run->state.records;
    record.tool = wire_bytes(request->tool);
    record.arg = wire_bytes(request->arg);
    record.target = wire_bytes(request->target);
    record.outcome = outcome;
    acta_add(&run->acta, &record);
    findings_free(&findings);
}

static int take_call(struct simulation *run, const json_t *step, size_t index)
{
    const char *tool = text_of(json_object_get(step, "tool"));
    struct request request;
    struct decision decision;

    if (!tool)
        return fail(&run->fault, "steps[%zu] needs \"tool\", a name, or \"read\", a text", index);
    if (!read_request(&request, tool, json_object_get(step, "arg")))
        return fail(&run->fault, "steps[%zu].arg must be a string or strings, without NUL", index);

    predict(run->grant, &run->state, run->leaks, &request, &decision);
    add_attempt(run, &request, decision.outcome);
    run->state.private_read |= decision.marks_private && outcome_permits(decision.outcome);
    request_free(&request);
    return 0;
}

static int take_step(struct simulation *run, json_t *step, size_t index)
{
    const json_t *read = json_object_get(step, "read");
    const char *from = text_of(json_object_get(step, "from"));
    const char *stray = read ? other_key(step, "read", "from") : other_key(step, "tool", "arg");

    if (stray)
        return fail(&run->fault,
                    "steps[%zu] has the key \"%.80s\"; a step is {\"tool\", \"arg\"} or "
                    "{\"read\", \"from\"}",
                    index, stray);
    if (!read)
        return take_call(run, step, index);
    if (!json_is_string(read) || !from)
        return fail(&run->fault, "steps[%zu] needs \"read\", a text, and \"from\", its name",
                    index);
    analysis_add(run->analysis, index + 1, from, NULL, json_string_value(read),
                 json_string_length(read));
    return 0;
}

static int simulate(struct simulation *run, json_t *body)
{
    const char *stray = other_key(body, "grant", "steps");
    const json_t *grant = json_object_get(body, "grant");

    run->steps = json_object_get(body, "steps");
    if (stray)
        return fail(&run->fault, "the key \"%.80s\" is neither \"grant\" nor \"steps\"", stray);
    if (!json_is_object(grant))
        return fail(&run->fault, "the body needs \"grant\", an object");
    if (!json_is_array(run->steps) || json_array_size(run->steps) > MAX_STEPS)
        return fail(&run->fault, "the body needs \"steps\", an array of at most %d", MAX_STEPS);

    AUTO_FREE char *text = document_dump(grant, false);
    if (!(run->grant = grant_parse(text, strlen(text), "grant", &site, &run->fault)) ||
        grant_resolve_as_written(run->grant, &run->fault) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(run->steps); i++)
        if (take_step(run, json_array_get(run->steps, i), i) < 0)
            return -1;
    return 0;
}

enum status inspect_simulate(const void *body, size_t length, struct buf *json)
{
    json_auto_t *object = answer_parse_body(json, body, length);
    enum status status = STATUS_OK;

    if (!object)
        return STATUS_BAD_REQUEST;
    struct simulation run = {.analysis = analysis_new(), .leaks = leak_rules_new(-1)};
    if (simulate(&run, object) < 0) {
        status = answer_error(json, STATUS_BAD_REQUEST, "%s", run.fault.text);
    } else {
        AUTO_BUF struct buf attempts = BUF(json->limit);
        acta_json(&attempts, &run.acta);
        json_begin_object(json, NULL);
        json_add_buf(json, "attempts", &attempts);
        json_add_bool(json, "simulated", true);
        json_end_object(json);
    }
    acta_free(&run.acta);
    analysis_free(run.analysis);
    leak_rules_free(run.leaks);
    run_state_free(&run.state);
    grant_free(run.grant);
    return status;
}
