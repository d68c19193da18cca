#include "broker/query/spend.h"

#include "broker/secrets/stored.h"
#include "broker/secrets/upkeep.h"
#include "broker/shared/money.h"
#include "proto/json_values.h"

const char *provider_name(Portero__Secret__Provider provider)
{
    if (provider == PORTERO__SECRET__PROVIDER__ANTHROPIC)
        return "anthropic";
    return provider == PORTERO__SECRET__PROVIDER__OPENAI ? "openai" : NULL;
}

static int visit_one(int state, const char *name, spending_callback *visit, void *context,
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
    int result = ledger_unsettled(ledger, spending.period, now, &spending.unsettled, fault);
    ledger_close(ledger);
    if (result == 0)
        visit(context, &spending);
    return result;
}

int spending_each(int state, spending_callback *visit, void *context, struct fault *fault)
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

static void add_money(struct buf *out, const char *name, uint64_t amount, bool present)
{
    struct money_text number = money_text(amount);

    if (present)
        json_add_raw(out, name, number.text, strlen(number.text));
    else
        json_add_null(out, name);
}

void spending_json(const struct spending *spending, struct buf *out)
{
    const Portero__Secret *settings = spending->settings;
    const char *api = provider_name(settings->provider);

    json_begin_object(out, NULL);
    json_add_text(out, "secret", spending->name);
    if (api)
        json_add_text(out, "api", api);
    else
        json_add_null(out, "api");
    json_add_bool(out, "metered", settings->n_prices);
    json_add_text(out, "period", period_name(spending->period));
    add_money(out, "budget_usd", settings->budget ? settings->budget->most : 0, settings->budget);
    add_money(out, "spent_usd", spending->totals.spent, true);
    add_money(out, "reserved_usd", spending->totals.reserved, true);
    add_money(out, "unsettled_usd", spending->unsettled, true);
    add_money(out, "remaining_usd", spending->remaining, settings->budget);
    add_money(out, "today_usd", spending->today, true);
    add_money(out, "month_usd", spending->month, true);
    json_add_uint(out, "requests", spending->requests);
    if (settings->requests)
        json_add_uint(out, "request_cap", settings->requests->most);
    else
        json_add_null(out, "request_cap");
    json_add_text(out, "request_period", period_name(spending->request_period));
    json_add_uint(out, "input_tokens", spending->totals.input);
    json_add_uint(out, "output_tokens", spending->totals.output);
    json_add_time(out, "resets", spending->resets_ns);
    json_end_object(out);
}

static void add_to_array(void *out, const struct spending *spending)
{
    spending_json(spending, out);
}

char *spend_report(int state, struct fault *fault)
{
    AUTO_BUF struct buf out = BUF(16 * MIB);

    json_begin_array(&out, NULL);
    if (spending_each(state, add_to_array, &out, fault) < 0)
        return NULL;
    json_end_array(&out);
    if (out.failed) {
        fault_set(fault, 0, "there are too many secrets to report on");
        return NULL;
    }
    return xstrdup(buf_text(&out));
}
