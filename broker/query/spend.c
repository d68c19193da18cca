#include "broker/query/spend.h"

#include <inttypes.h>

#include "broker/secrets/stored.h"
#include "broker/shared/money.h"
#include "proto/text.h"

const char *provider_name(Portero__Secret__Provider provider)
{
    if (provider == PORTERO__SECRET__PROVIDER__ANTHROPIC)
        return "anthropic";
    return provider == PORTERO__SECRET__PROVIDER__OPENAI ? "openai" : NULL;
}

static int visit_one(int state, const char *name, spending_visitor *visit, void *context,
                     struct fault *fault)
{
    AUTO_SECRET struct secret secret = {0};
    int64_t now = clock_wall_ns();

    if (secret_load(state, name, &secret, fault) < 0)
        return fault->code == ENOENT ? 0 : -1;
    locked_free(&secret.value);
    struct ledger *ledger = ledger_open(state, name, now, false, fault);
    if (!ledger)
        return -1;

    const Portero__Secret__Cap *budget = secret.settings->budget, *cap = secret.settings->requests;
    struct spending spending = {.name = name, .settings = secret.settings};
    spending.period = budget ? budget->period : cap ? cap->period : PERIOD_MONTH;
    spending.request_period = cap ? cap->period : spending.period;
    spending.totals = ledger_totals(ledger, spending.period, now);
    spending.requests = ledger_totals(ledger, spending.request_period, now).requests;
    spending.today = ledger_totals(ledger, PERIOD_DAY, now).spent;
    spending.month = ledger_totals(ledger, PERIOD_MONTH, now).spent;
    if (budget && budget->most > spending.totals.spent)
        spending.remaining = budget->most - spending.totals.spent;
    spending.resets_ns = period_end_ns(spending.period, now);
    ledger_close(ledger);
    visit(context, &spending);
    return 0;
}

int spending_each(int state, spending_visitor *visit, void *context, struct fault *fault)
{
    AUTO_LIST struct list names = {0};
    int result = secret_names(state, &names, fault);

    for (size_t i = 0; i < names.count; i++) {
        struct fault own;
        if (visit_one(state, names.items[i], visit, context, &own) < 0) {
            *fault = own;
            result = -1;
        }
    }
    return result;
}

static void add_money(struct buf *out, const char *key, uint64_t amount, bool present)
{
    buf_format(out, ",\"%s\":%s", key, present ? money_text(amount).text : "null");
}

void spending_json(const struct spending *spending, struct buf *out)
{
    const Portero__Secret *settings = spending->settings;
    const char *api = provider_name(settings->provider);

    buf_format(out, "{\"secret\":\"%s\",\"api\":", spending->name);
    if (api)
        text_json(out, api, strlen(api));
    else
        buf_add_text(out, "null");
    buf_format(out, ",\"period\":\"%s\"", period_name(spending->period));
    add_money(out, "budget_usd", settings->budget ? settings->budget->most : 0, settings->budget);
    add_money(out, "spent_usd", spending->totals.spent, true);
    add_money(out, "reserved_usd", spending->totals.reserved, true);
    add_money(out, "remaining_usd", spending->remaining, settings->budget);
    add_money(out, "today_usd", spending->today, true);
    add_money(out, "month_usd", spending->month, true);
    buf_format(out, ",\"requests\":%" PRIu64 ",\"request_cap\":", spending->requests);
    if (settings->requests)
        buf_format(out, "%" PRIu64, settings->requests->most);
    else
        buf_add_text(out, "null");
    buf_format(out,
               ",\"request_period\":\"%s\",\"input_tokens\":%" PRIu64 ",\"output_tokens\":%" PRIu64
               ",\"resets\":\"",
               period_name(spending->request_period), spending->totals.input,
               spending->totals.output);
    text_time(out, spending->resets_ns);
    buf_add_text(out, "\"}");
}

static void add_to_array(void *context, const struct spending *spending)
{
    struct buf *out = context;

    if (out->length)
        buf_add_byte(out, ',');
    spending_json(spending, out);
}

char *spend_report(int state, struct fault *fault)
{
    AUTO_BUF struct buf objects = BUF(16 * MIB);

    if (spending_each(state, add_to_array, &objects, fault) < 0)
        return NULL;
    if (objects.failed) {
        fault_set(fault, 0, "there are too many secrets to report on");
        return NULL;
    }
    return xformat("[%s]", buf_text(&objects));
}
