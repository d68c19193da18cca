/* The queries that add up: spending, from the ledgers, and refusals, from the store's indexes. */
#include <fcntl.h>

#include "broker/query/refusals.h"
#include "broker/query/spend.h"
#include "broker/shared/money.h"
#include "proto/json_values.h"
#include "tools/console/parameters.h"
#include "tools/record/metrics.h"

#define SECOND_NS INT64_C(1000000000)

enum {
    DAY_SECONDS = 86400,
    USUAL_STEPS = 30,
    MAX_STEPS = 366,
    MAX_STEP_SECONDS = 31 * DAY_SECONDS,
};

/* A copy of a state folder has secrets and ledgers of its own. */
static int open_state(struct api *api)
{
    const struct site *site = api->site;
    int state = openat(site->copy ? AT_FDCWD : site->state, site->copy ? site->copy : ".",
                       O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return state < 0 ? fail_errno(&api->fault, "cannot open the state folder") : state;
}

enum status api_spend(struct api *api)
{
    AUTO_CLOSE int state = open_state(api);
    AUTO_FREE char *report = state < 0 ? NULL : spend_report(state, &api->fault);

    if (!report)
        return api_fail(api);
    json_begin_object(&api->json, NULL);
    json_add_raw(&api->json, "secrets", report, strlen(report));
    json_end_object(&api->json);
    return STATUS_OK;
}

/* Fills in what was left out, so that the last span holds `until`, or else the present. */
static bool choose_spans(struct api *api, const struct parameters *given, struct refusals *spans)
{
    uint64_t step = given->step ? given->step : DAY_SECONDS;
    uint64_t steps = given->steps ? given->steps : given->days ? given->days : USUAL_STEPS;

    if (step > MAX_STEP_SECONDS || steps > MAX_STEPS) {
        answer_error(&api->json, STATUS_BAD_REQUEST,
                     "give at most %d steps or days, and a step of at most %d seconds", MAX_STEPS,
                     MAX_STEP_SECONDS);
        return false;
    }
    int64_t step_ns = (int64_t)step * SECOND_NS, length = (int64_t)steps * step_ns;
    int64_t last = given->query.until_ns ? given->query.until_ns - 1 : clock_wall_ns();
    int64_t since = given->query.since_ns;

    if (!since && last > length)
        since = last / step_ns * step_ns - (length - step_ns);
    *spans = (struct refusals){since, step_ns, steps, NULL, api->site->memo};
    if (since > 0 && since < INT64_MAX - length)
        return true;
    answer_error(&api->json, STATUS_BAD_REQUEST, "those times are out of range");
    return false;
}

struct days {
    struct api *api;
    int state;
    struct refusals spans;
    bool failed;
};

static void add_days(void *context, const struct spending *spending)
{
    struct days *days = context;
    struct buf *out = &days->api->json;
    struct ledger *ledger = NULL;

    json_begin_object(out, NULL);
    json_add_text(out, "secret", spending->name);
    json_begin_array(out, "spent_usd");
    for (size_t day = 0; day < days->spans.steps && !days->failed; day++) {
        int64_t time_ns = days->spans.since_ns + (int64_t)day * days->spans.step_ns;
        if (ledger && !ledger_serves(ledger, spending->name, time_ns))
            ledger_close(take_pointer(&ledger));
        if (!ledger)
            ledger = ledger_open(days->state, spending->name, time_ns, false, &days->api->fault);
        if ((days->failed = !ledger))
            break;
        struct money_text spent = money_text(ledger_totals(ledger, PERIOD_DAY, time_ns).spent);
        json_add_raw(out, NULL, spent.text, strlen(spent.text));
    }
    if (ledger)
        ledger_close(ledger);
    json_end_array(out);
    json_end_object(out);
}

enum status api_spend_days(struct api *api)
{
    AUTO_PARAMETERS struct parameters given;
    struct days days = {.api = api};

    if (!parameters_read(api, " days until ", &given) || !choose_spans(api, &given, &days.spans))
        return STATUS_BAD_REQUEST;
    AUTO_CLOSE int state = days.state = open_state(api);

    json_begin_object(&api->json, NULL);
    json_add_time(&api->json, "since", days.spans.since_ns);
    json_begin_array(&api->json, "secrets");
    if (state < 0 || spending_each(state, add_days, &days, &api->fault) < 0 || days.failed)
        return api_fail(api);
    json_end_array(&api->json);
    json_end_object(&api->json);
    return STATUS_OK;
}

enum status api_refusals(struct api *api)
{
    AUTO_PARAMETERS struct parameters given;
    uint64_t counts[MAX_STEPS] = {0};
    struct refusals refusals;

    if (!parameters_read(api, " since step steps ", &given) ||
        !choose_spans(api, &given, &refusals))
        return STATUS_BAD_REQUEST;
    refusals.counts = counts;
    if (refusals_count(api->reader, &refusals, &api->fault) < 0)
        return api_fail(api);
    json_begin_object(&api->json, NULL);
    json_add_time(&api->json, "since", refusals.since_ns);
    json_add_int(&api->json, "step", refusals.step_ns / SECOND_NS);
    json_begin_array(&api->json, "counts");
    for (size_t i = 0; i < refusals.steps; i++)
        json_add_uint(&api->json, NULL, counts[i]);
    json_end_array(&api->json);
    json_end_object(&api->json);
    return STATUS_OK;
}

enum status api_metrics(struct api *api)
{
    const struct site *site = api->site;
    struct metrics_source source = {api->reader, site->copy ? NULL : site->state_path,
                                    site->copy ? -1 : site->state};

    if (metrics_write(&api->json, &source, &api->fault) < 0)
        return api_fail(api);
    buf_truncate(&api->json, api->json.length - 1); /* each answer gets a last line feed */
    return STATUS_OK;
}
