/* No label takes a text that an agent chose. Its values are Portero's own words and the names of
 * secrets, so their number is bounded and none needs an escape. */
#include "tools/record/metrics.h"

#include <inttypes.h>

#include "broker/policy/tools.h"
#include "broker/query/health.h"
#include "broker/query/live.h"
#include "broker/query/spend.h"
#include "broker/query/tally.h"
#include "broker/shared/daemon_socket.h"
#include "broker/shared/money.h"

enum {
    DAEMON_PATIENCE_MS = 2000,
    MOST_SECRETS = 200,
};

#define NS_PER_SECOND 1000000000

static void declare(struct buf *out, const char *name, const char *help)
{
    buf_format(out, "# HELP portero_%s %s\n# TYPE portero_%s %s\n", name, help, name,
               ends_with(name, "_total") ? "counter" : "gauge");
}

static void add_single(struct buf *out, const char *name, uint64_t value, const char *help)
{
    declare(out, name, help);
    buf_format(out, "portero_%s %" PRIu64 "\n", name, value);
}

static int add_store(struct buf *out, struct reader *reader, struct fault *fault)
{
    struct store_status status;

    if (reader_status(reader, &status, fault) < 0)
        return -1;
    add_single(out, "store_bytes", status.bytes, "Bytes of the store that are in use.");
    add_single(out, "records_total", status.size, "Records that the last checkpoint covers.");
    add_single(out, "records_pruned_total", status.erased, "Records that were erased.");

    AUTO_MESSAGE Record *last = reader_get(reader, status.size, &(struct fault){0});
    if (last && last->time_ns > 0)
        add_single(out, "checkpoint_timestamp_seconds", (uint64_t)last->time_ns / NS_PER_SECOND,
                   "Time of the newest record that the last checkpoint covers.");
    return 0;
}

/* A gauge, as Prometheus would take a counter that pruning lowers for one that began anew. Zeroes
 * are written too, or a first refusal would be no change. */
static int add_attempts(struct buf *out, struct reader *reader, struct fault *fault)
{
#define TOOL_LABEL(id, handler, name, ...) name,
    static const char *const every_tool[] = {TOOL_TABLE(TOOL_LABEL)};
    const char *tools[COUNT(every_tool) + 1];
    uint64_t counts[COUNT(tools)][OUTCOME_COUNT] = {0};
    size_t count = 0;

    for (size_t i = 0; i < COUNT(every_tool); i++)
        if (i + 1 != TOOL_MCP) /* whose name is each server's own */
            tools[count++] = every_tool[i];
    tools[count] = "other";
    if (reader_tally(reader, tools, count, counts, fault) < 0)
        return -1;
    declare(out, "attempts", "Attempts that the store holds, with their repeats.");
    for (size_t tool = 0; tool <= count; tool++)
        for (Outcome outcome = OUTCOME_ALLOWED; (size_t)outcome < OUTCOME_COUNT; outcome++)
            buf_format(out, "portero_attempts{tool=\"%s\",outcome=\"%s\"} %" PRIu64 "\n",
                       tools[tool], outcome_name(outcome), counts[tool][outcome]);
    return 0;
}

static void add_live(struct buf *out, const char *state_path)
{
    AUTO_LIST struct list runs = {0};
    AUTO_QUESTIONS struct questions questions = {0};

    operator_live_runs(state_path, &runs);
    operator_list(&(struct operator_client){.state_path = state_path}, NULL, true, &questions);
    int64_t waited = questions.count ? clock_wall_ns() - questions.items[0]->asked_ns : 0;

    add_single(out, "runs_live", runs.count, "Runs whose broker is alive.");
    add_single(out, "runs_silent", questions.silent.count, "Live runs that did not answer.");
    add_single(out, "approvals_waiting", questions.count, "Requests that wait for a person.");
    add_single(out, "approvals_oldest_seconds", waited > 0 ? (uint64_t)waited / NS_PER_SECOND : 0,
               "How long the oldest of them has waited.");
}

/* The lines of one metric must stand together. */
struct spend_lines {
    struct buf spent, budget, requests;
    size_t count;
};

static const char *period_label(Period period)
{
    return period == PERIOD_DAY ? "day" : "month";
}

static void add_spending(void *context, const struct spending *spending)
{
    struct spend_lines *lines = context;
    const Portero__Secret__Cap *budget = spending->settings->budget;
    const char *period = period_label(spending->period);

    if (++lines->count > MOST_SECRETS)
        return;
    buf_format(&lines->spent, "portero_spend_dollars{secret=\"%s\",period=\"%s\"} %s\n",
               spending->name, period, money_text(spending->totals.spent).text);
    if (budget)
        buf_format(&lines->budget, "portero_budget_dollars{secret=\"%s\",period=\"%s\"} %s\n",
                   spending->name, period, money_text(budget->most).text);
    buf_format(&lines->requests,
               "portero_secret_requests{secret=\"%s\",period=\"%s\"} %" PRIu64 "\n", spending->name,
               period_label(spending->request_period), spending->requests);
}

static void add_lines(struct buf *out, const char *name, struct buf *lines, const char *help)
{
    if (lines->length)
        declare(out, name, help);
    buf_add(out, lines->data, lines->length);
    out->failed |= lines->failed;
    buf_free(lines);
}

/* A damaged ledger must not take the other metrics away. */
static void add_spend(struct buf *out, int state)
{
    struct spend_lines lines = {BUF(MIB), BUF(MIB), BUF(MIB), 0};
    bool is_whole = spending_each(state, add_spending, &lines, &(struct fault){0}) == 0;

    add_lines(out, "spend_dollars", &lines.spent, "Spent or reserved in this period.");
    add_lines(out, "budget_dollars", &lines.budget, "The cap on spending in a period.");
    add_lines(out, "secret_requests", &lines.requests, "Requests with a secret in this period.");
    add_single(out, "spend_complete", is_whole && lines.count <= MOST_SECRETS,
               "0 if a secret is left out; `portero spend` shows it, or says why not.");
}

bool metrics_daemon_answers(void)
{
    enum health health = health_check(DAEMON_PATIENCE_MS, &(struct fault){0});
    return health == HEALTH_OK || health == HEALTH_FULL;
}

void metrics_write_daemon(struct buf *out, bool is_up)
{
    add_single(out, "daemon_up", is_up, "Whether the system broker answers.");
}

int metrics_write(struct buf *out, const struct metrics_source *source, struct fault *fault)
{
    const char *path = source->state_path;

    declare(out, "build_info", "Portero's version.");
    buf_add_text(out, "portero_build_info{version=\"" PORTERO_VERSION "\"} 1\n");
    if (add_store(out, source->reader, fault) < 0 || add_attempts(out, source->reader, fault) < 0)
        return -1;
    if (path)
        add_live(out, path);
    if (source->state >= 0)
        add_spend(out, source->state);
    if (path && (equal(path, DAEMON_STATE) || getenv(SYSTEM_STORE_VARIABLE)))
        metrics_write_daemon(out, metrics_daemon_answers());
    return 0;
}
