/* One request's way past the rules on secrets: choose the key, look for leaks, get the value,
 * reserve the worst case, and afterwards settle. It trusts the proxy's counts, as the proxy holds
 * the key. */
#include <inttypes.h>

#include "broker/mediate/secrets/part.h"
#include "broker/shared/money.h"
#include "proto/text.h"
#include "proto/wire.h"

struct secret_use {
    struct attempt *attempt;
    secrets_admitted *admitted; /* if the attempt has its record already */
    const struct run *run;
    char *name;           /* of the entry's secret, if any */
    struct secret secret; /* the one whose host this is, if any */
    bool injects;         /* otherwise the capsule's credentials are only stripped */
    bool taken;

    Portero__Estimate *estimate; /* empty for a route that is not metered */
    const Portero__Secret__Price *price;
    struct reservation reservation;
    Portero__Credential credential;
};

/* Takes `rule` and `advice`. */
static void refuse(struct secret_use *use, Outcome outcome, char *rule, char *advice)
{
    secrets_mask(rule, strlen(rule), true);
    secrets_mask(advice, strlen(advice), true);
    attempt_refuse(use->attempt, outcome, rule, advice);
    free(rule);
    free(advice);
}

/* The use may be gone afterwards. */
static void proceed(struct secret_use *use)
{
    if (use->admitted)
        use->admitted(use->attempt, use);
    else
        attempt_submit(use->attempt);
}

/* A host of one of the grant's secrets never sees the capsule's own credentials, whichever entry
 * lets the request through: they would put the run's data into somebody else's account. */
static void find_guarded_host(struct secret_use *use, const struct url *url)
{
    const struct grant *grant = use->attempt->capsule->grant;
    struct fault fault;

    for (size_t i = 0; i < grant->entry_count && !attempt_is_refused(use->attempt); i++) {
        const char *name = grant->entries[i].secret;
        if (!name)
            continue;
        int loaded = secret_load(use->run->state_folder, name, &use->secret, &fault);
        if (loaded < 0 && fault.code != ENOENT)
            refuse(use, OUTCOME_INVALID, xformat("secret \"%s\"", name),
                   xformat("It is not known which hosts the key is for: %s.", fault.text));
        if (loaded == 0 && secret_covers(use->secret.settings, url, false))
            return;
        secret_free(&use->secret);
    }
}

static void choose_secret(struct secret_use *use, const struct url *url, bool for_mail)
{
    const struct grant_entry *entry = use->attempt->decision->entry;
    struct fault fault;

    use->name = entry && entry->secret ? xstrdup(entry->secret) : NULL;
    if (use->name && secret_load(use->run->state_folder, use->name, &use->secret, &fault) < 0) {
        refuse(use, fault.code == ENOENT ? OUTCOME_REVOKED : OUTCOME_INVALID,
               xformat("secret \"%s\"", use->name),
               xformat("The key cannot be added: %s.", fault.text));
        return;
    }
    use->injects = use->name && secret_covers(use->secret.settings, url, for_mail);
    if (use->injects && !url->tls) {
        refuse(use, OUTCOME_FORBIDDEN, xformat("secret \"%s\": TLS only", use->name),
               xformat("A secret is only sent over verified TLS: use %s.",
                       for_mail ? "smtps://" : "https://"));
    } else if (use->name && !use->injects && for_mail) {
        refuse(use, OUTCOME_OUT_OF_SCOPE, xformat("secret \"%s\": hosts", use->name),
               xformat("The secret is not for this server; store it with --host %s:%u.", url->host,
                       url->port));
    } else if (!use->injects && !for_mail) {
        secret_free(&use->secret);
        find_guarded_host(use, url);
    }
    if (use->secret.settings)
        use->credential.header = use->secret.settings->header;
}

static bool is_metered(const struct secret_use *use)
{
    Portero__Secret__Provider provider = use->secret.settings->provider;

    if (use->estimate->api == PORTERO__API__ANTHROPIC_MESSAGES)
        return provider == PORTERO__SECRET__PROVIDER__ANTHROPIC;
    return use->estimate->api && provider == PORTERO__SECRET__PROVIDER__OPENAI;
}

static const char *first_unknown(const struct secret_use *use)
{
    const Portero__Secret *settings = use->secret.settings;
    const struct list allowed = {settings->allowed, settings->n_allowed};

    for (size_t i = 0; i < use->estimate->n_unknown; i++)
        if (!list_has(&allowed, use->estimate->unknown[i]))
            return use->estimate->unknown[i];
    return NULL;
}

/* Why a budget cannot hold this request, or NULL. */
static char *why_unbounded(const struct secret_use *use)
{
    const Portero__Estimate *estimate = use->estimate;
    const char *unknown = first_unknown(use);

    if (!estimate->free && !is_metered(use))
        return xstrdup(
            "This route is not metered, so a secret with a budget cannot be used for it.");
    if (*estimate->unbounded)
        return xformat("The request's cost has no bound that a budget could hold it to: %.300s. "
                       "Change that, or use a secret without a budget.",
                       estimate->unbounded);
    if (unknown)
        return xformat("The request has \"%.128s\", which may add to its cost. Take it out or, if "
                       "it costs nothing, store the secret with --allow %.128s.",
                       unknown, unknown);
    if (!estimate->free && !use->price)
        return xformat("The model %.64s%.128s has no price; store the secret with --price "
                       "%.64s%.128s=IN,OUT.",
                       estimate->modes, estimate->model, estimate->modes, estimate->model);
    return NULL;
}

static struct ledger *ledger_for(struct secret_use *use, int64_t now, struct fault *fault)
{
    static struct ledger **ledgers; /* kept to the end, as reservations point to them */
    static size_t ledger_count;

    for (size_t i = 0; i < ledger_count; i++)
        if (ledger_serves(ledgers[i], use->name, now))
            return ledgers[i];
    struct ledger *ledger = ledger_open(use->run->state_folder, use->name, now, true, fault);
    if (ledger)
        *APPEND(ledgers, ledger_count) = ledger;
    return ledger;
}

static char *budget_rule(const struct secret_use *use)
{
    const Portero__Secret__Cap *budget = use->secret.settings->budget;
    return xformat("secret \"%s\": budget of $%s a %s", use->name, money_text(budget->most).text,
                   period_name(budget->period));
}

static void refuse_over(struct secret_use *use, enum ledger_verdict verdict,
                        const struct ledger *ledger, uint64_t amount, int64_t now)
{
    const Portero__Secret *settings = use->secret.settings;
    const Portero__Secret__Cap *cap =
        verdict == LEDGER_OVER_BUDGET ? settings->budget : settings->requests;
    struct totals totals = ledger_totals(ledger, cap->period, now);
    AUTO_BUF struct buf end = BUF(64);

    text_time(&end, period_end_ns(cap->period, now));
    if (verdict == LEDGER_OVER_REQUESTS)
        refuse(use, OUTCOME_OVER_LIMIT,
               xformat("secret \"%s\": cap of %" PRIu64 " requests a %s", use->name, cap->most,
                       period_name(cap->period)),
               xformat("The cap is used up until %.10s 00:00 UTC.", buf_text(&end)));
    else
        refuse(use, OUTCOME_OVER_LIMIT, budget_rule(use),
               xformat("This request could cost $%s (%" PRIu64 " tokens in, %" PRIu64
                       " out), and $%s is spent, of which $%s only reserved. Lower its output "
                       "limit, raise the budget, or wait until %.10s 00:00 UTC. `portero spend` "
                       "shows what can be released.",
                       money_text(amount).text, use->estimate->input, use->estimate->output,
                       money_text(totals.spent).text, money_text(totals.reserved).text,
                       buf_text(&end)));
}

static void reserve(struct secret_use *use)
{
    uint64_t amount = use->price ? money_worst_case(use->price, use->estimate) : 0;
    int64_t now = clock_wall_ns();
    struct fault fault;
    struct ledger *ledger = ledger_for(use, now, &fault);
    enum ledger_verdict verdict = ledger ? ledger_reserve(ledger, use->secret.settings, amount, now,
                                                          &use->reservation, &fault)
                                         : LEDGER_FAULT;

    if (verdict == LEDGER_FAULT)
        refuse(use, OUTCOME_OVER_LIMIT, xformat("secret \"%s\": ledger", use->name),
               xformat("The request cannot be counted: %s.", fault.text));
    else if (verdict != LEDGER_RESERVED)
        refuse_over(use, verdict, ledger, amount, now);
}

static void on_value(void *context, const struct locked *value, const char *problem)
{
    struct secret_use *use = context;

    if (value) {
        locked_free(&use->secret.value);
        use->secret.value = locked_copy(value->data, value->length);
        reserve(use);
    } else {
        refuse(use, OUTCOME_INVALID, xformat("secret \"%s\": command", use->name),
               xformat("The key cannot be added: %s.", problem));
    }
    proceed(use);
}

static void admit(struct secret_use *use)
{
    char *advice;

    if (is_metered(use))
        use->price = money_price(use->secret.settings, use->estimate->modes, use->estimate->model);
    if (use->secret.settings->budget && (advice = why_unbounded(use))) {
        refuse(use, OUTCOME_OVER_LIMIT, budget_rule(use), advice);
    } else if (*use->secret.settings->command) {
        fetch_value(use->name, use->secret.settings, on_value, use);
        return;
    } else {
        reserve(use);
    }
    proceed(use);
}

static Portero__Estimate *copy_estimate(const Portero__Estimate *estimate)
{
    size_t size = estimate ? portero__estimate__get_packed_size(estimate) : 0;
    AUTO_FREE uint8_t *packed = xcalloc(1, size + 1);

    if (estimate)
        portero__estimate__pack(estimate, packed);
    Portero__Estimate *copy = portero__estimate__unpack(NULL, size, packed);
    if (!copy)
        die("out of memory");
    return copy;
}

static struct secret_use *submit(struct attempt *attempt, const Portero__Findings *findings,
                                 const struct url *url, bool for_mail, secrets_admitted *admitted)
{
    struct secret_use *use = xcalloc(1, sizeof(*use));

    *use = (struct secret_use){.attempt = attempt,
                               .admitted = admitted,
                               .run = attempt->run,
                               .estimate = copy_estimate(findings ? findings->estimate : NULL),
                               .credential = PORTERO__CREDENTIAL__INIT};
    if (attempt->decision->outcome == OUTCOME_NONE)
        attempt_decide(attempt);
    if (url && !attempt_is_refused(use->attempt))
        choose_secret(use, url, for_mail);
    screen_attempt(attempt, findings, use->secret.settings ? &use->credential : NULL);
    if (use->secret.settings && use->injects && !attempt_is_refused(use->attempt))
        admit(use);
    else
        proceed(use);
    return admitted ? NULL : use;
}

struct secret_use *secrets_submit(struct attempt *attempt, const Portero__Findings *findings)
{
    const struct request *request = &attempt->request;
    bool is_web = request->id == TOOL_WEB_GET || request->id == TOOL_WEB_REQUEST;

    return submit(attempt, findings, is_web ? &request->url : NULL, false, NULL);
}

void secrets_admit(struct attempt *attempt, const Portero__Findings *findings,
                   secrets_admitted *admitted)
{
    submit(attempt, findings, &attempt->request.url, false, admitted);
}

struct secret_use *secrets_submit_mail(struct attempt *attempt, const struct url *server,
                                       const void *text, size_t length)
{
    Portero__Findings findings = PORTERO__FINDINGS__INIT;
    Portero__Findings__Leak found = PORTERO__FINDINGS__LEAK__INIT;
    AUTO_FREE char *what = NULL;
    struct leak leak;

    if (leak_find(secrets_rules(), text, length, 0, &leak)) {
        what = xstrdup(leak.what);
        found.what = what;
        findings.n_leaks = 1;
    }
    findings.leaks = (Portero__Findings__Leak *[]){&found};
    return submit(attempt, &findings, server, true, NULL);
}

static int check_unchanged(const struct secret_use *use, struct fault *fault)
{
    AUTO_SECRET struct secret now = {0};

    if (secret_load(use->run->state_folder, use->name, &now, fault) < 0)
        return -1;
    if (memcmp(now.settings->id.data, use->secret.settings->id.data, SECRET_ID_SIZE) != 0)
        return fail(fault, "the secret \"%s\" was replaced while this waited; send it again",
                    use->name);
    return 0;
}

int secrets_credential(struct secret_use *use, const Portero__Credential **credential,
                       struct fault *fault)
{
    const Portero__Secret *settings = use->secret.settings;
    const struct locked *value = &use->secret.value;

    *credential = settings ? &use->credential : NULL;
    if (!settings || !use->injects || use->taken)
        return 0;
    if (use->attempt->decision->outcome == OUTCOME_APPROVED && check_unchanged(use, fault) < 0) {
        *credential = NULL;
        return -1;
    }
    use->taken = true;
    use->credential.user = settings->user;
    use->credential.path = use->attempt->request.url.path;
    use->credential.modes = use->estimate->modes;
    use->credential.value = (ProtobufCBinaryData){value->length, value->data};
    use->credential.meter = is_metered(use) ? use->estimate->api : PORTERO__API__NO_API;
    use->credential.ask_usage = use->price && use->estimate->silent_stream;
    return 0;
}

const char *secrets_user(const struct secret_use *use)
{
    return use->secret.settings && *use->secret.settings->user ? use->secret.settings->user : NULL;
}

static void warn_of_mode(const struct secret_use *use, const char *modes)
{
    static bool warned;
    const char *model = use->estimate->model;

    if (!warned)
        run_notice("the provider ran %.64s%.128s, which has no price, so its cost may be "
                   "undercounted; store the secret \"%s\" with --price %.64s%.128s=IN,OUT",
                   modes, model, use->name, modes, model);
    warned = true;
}

/* The price is that of the modes in which the model ran. If they have none, another price gives a
 * lower bound, and the rest of the reservation stays. */
static struct settlement settlement_for(const struct secret_use *use, const Portero__Usage *usage)
{
    const char *model = use->estimate->model;

    if (!usage || !use->credential.meter)
        return (struct settlement){.partial = true};

    const Portero__Secret__Price *price = money_price(use->secret.settings, usage->modes, model);
    bool unpriced = !price && *usage->modes;
    if (!price)
        price = use->price ? use->price : money_price(use->secret.settings, "", model);
    if (price && unpriced && usage->output)
        warn_of_mode(use, usage->modes);

    uint64_t cost = price ? money_cost(price, usage) : 0;
    uint64_t written = money_add(usage->cache_write_hour, usage->cache_write_half_day);
    return (struct settlement){
        .cost = usage->charged > cost ? usage->charged : cost,
        .input = money_add(money_add(usage->input, usage->cache_read),
                           money_add(usage->cache_write, written)),
        .output = usage->output,
        .partial = !usage->complete || unpriced,
    };
}

void secrets_end(struct secret_use *use, const Portero__Usage *usage)
{
    struct fault fault;

    if (!use)
        return;
    if (use->reservation.ledger) {
        struct settlement settlement = settlement_for(use, usage);
        if (ledger_settle(&use->reservation, use->taken ? &settlement : NULL, &fault) < 0)
            run_notice("a request's cost was not settled: %s", fault.text);
    }
    secret_free(&use->secret);
    wire_free(&use->estimate);
    free(use->name);
    free(use);
}
