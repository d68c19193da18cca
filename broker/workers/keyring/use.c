/* One request's use of a secret: choose the key, check its caps, get the value, reserve the worst
 * case, and afterwards settle. It trusts the proxy's counts, as the proxy holds the key. */
#include <inttypes.h>
#include <sys/queue.h>

#include "broker/secrets/ledger.h"
#include "broker/shared/money.h"
#include "broker/workers/keyring/keyring.h"
#include "proto/format.h"
#include "proto/outcome.h"
#include "proto/wire.h"

struct secret_use {
    LIST_ENTRY(secret_use) link;
    uint64_t id;
    uint64_t question;    /* the id of the request that is to be answered */
    char *name;           /* of the entry's secret, if any */
    struct secret secret; /* the one whose host this is, if any */
    bool injects;         /* otherwise the capsule's credentials are only stripped */

    Outcome refusal;
    char *rule, *advice;

    Portero__Estimate *estimate; /* empty for a route that is not metered */
    const Portero__Secret__Price *price;
    struct reservation reservation;
};

static LIST_HEAD(, secret_use) uses;

static struct secret_use *use_find(uint64_t id)
{
    struct secret_use *use = LIST_FIRST(&uses);

    while (use && use->id != id)
        use = LIST_NEXT(use, link);
    return use;
}

static void use_free(struct secret_use *use)
{
    LIST_REMOVE(use, link);
    secret_free(&use->secret);
    wire_free(&use->estimate);
    free(use->name);
    free(use->rule);
    free(use->advice);
    free(use);
}

/* Takes `rule` and `advice`. */
static void refuse(struct secret_use *use, Outcome outcome, char *rule, char *advice)
{
    use->refusal = outcome;
    use->rule = rule;
    use->advice = advice;
}

/* Answers a CHOOSE or a RESERVE. The use may be gone afterwards. */
static void send_verdict(struct secret_use *use)
{
    Portero__FromKeyring answer = PORTERO__FROM_KEYRING__INIT;
    Portero__Credential guard = PORTERO__CREDENTIAL__INIT;

    answer.id = use->question;
    answer.injects = use->injects;
    answer.refusal = use->refusal;
    answer.rule = use->rule;
    answer.advice = use->advice;
    if (use->secret.settings) {
        guard.header = use->secret.settings->header;
        answer.credential = &guard;
    }
    keyring_send(&answer);
    if (!use->injects)
        use_free(use);
}

/* A host of one of the grant's secrets never sees the capsule's own credentials, whichever entry
 * lets the request through: they would put the run's data into somebody else's account. */
static void find_guarded_host(struct secret_use *use, uint32_t capsule, const struct url *url)
{
    struct fault fault;

    for (size_t i = 0; i < keyring.setup->n_entries && !use->refusal; i++) {
        const char *name = keyring.setup->entries[i]->secret;
        if (keyring.setup->entries[i]->capsule != capsule)
            continue;
        int loaded = secret_load(keyring.state, name, &use->secret, &fault);
        if (loaded < 0 && fault.code != ENOENT)
            refuse(use, OUTCOME_INVALID, xformat("secret \"%s\"", name),
                   xformat("It is not known which hosts the key is for: %s.", fault.text));
        if (loaded == 0 && secret_covers(use->secret.settings, url, false))
            return;
        secret_free(&use->secret);
    }
}

static void choose_secret(struct secret_use *use, const Portero__ToKeyring *request)
{
    const struct url *url =
        &(struct url){.tls = request->tls, .host = request->host, .port = (uint16_t)request->port};
    bool for_login = request->login;
    struct fault fault;

    use->name = *request->secret ? xstrdup(request->secret) : NULL;
    if (use->name && secret_load(keyring.state, use->name, &use->secret, &fault) < 0) {
        refuse(use, fault.code == ENOENT ? OUTCOME_REVOKED : OUTCOME_INVALID,
               xformat("secret \"%s\"", use->name),
               xformat("The key cannot be added: %s.", fault.text));
        return;
    }
    use->injects = use->name && secret_covers(use->secret.settings, url, for_login);
    if (use->injects && !url->tls) {
        refuse(use, OUTCOME_FORBIDDEN, xformat("secret \"%s\": TLS only", use->name),
               xstrdup("A secret is only sent over verified TLS: use https://."));
    } else if (use->name && !use->injects && for_login) {
        refuse(use, OUTCOME_OUT_OF_SCOPE, xformat("secret \"%s\": hosts", use->name),
               xformat("The secret is not for this server; store it with --host %s:%u.", url->host,
                       url->port));
    } else if (!use->injects && !for_login) {
        secret_free(&use->secret);
        find_guarded_host(use, request->capsule, url);
    }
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
    struct ledger *ledger = ledger_open(keyring.state, use->name, now, true, fault);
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

static void on_value(uint64_t id, const struct locked *value, const char *problem)
{
    struct secret_use *use = use_find(id);

    if (!use)
        return;
    if (value) {
        locked_free(&use->secret.value);
        use->secret.value = locked_copy(value->data, value->length);
        reserve(use);
    } else {
        refuse(use, OUTCOME_INVALID, xformat("secret \"%s\": command", use->name),
               xformat("The key cannot be added: %s.", problem));
    }
    send_verdict(use);
}

static void admit(struct secret_use *use)
{
    char *advice;

    if (is_metered(use))
        use->price = money_price(use->secret.settings, use->estimate->modes, use->estimate->model);
    if (use->secret.settings->budget && (advice = why_unbounded(use))) {
        refuse(use, OUTCOME_OVER_LIMIT, budget_rule(use), advice);
    } else if (*use->secret.settings->command) {
        fetch_value(use->name, use->secret.settings, on_value, use->id);
        return;
    } else {
        reserve(use);
    }
    send_verdict(use);
}

static void begin(const Portero__ToKeyring *request)
{
    static const Portero__Estimate none = PORTERO__ESTIMATE__INIT;
    struct secret_use *use = xcalloc(1, sizeof(*use));

    use->id = request->use;
    use->question = request->id;
    use->estimate = wire_copy(request->estimate ? &request->estimate->base : &none.base);
    LIST_INSERT_HEAD(&uses, use, link);
    choose_secret(use, request);
    if (use->injects && !use->refusal && request->reserve)
        admit(use);
    else
        send_verdict(use);
}

static int check_unchanged(const struct secret_use *use, struct fault *fault)
{
    AUTO_SECRET struct secret now = {0};

    if (secret_load(keyring.state, use->name, &now, fault) < 0)
        return -1;
    if (memcmp(now.settings->id.data, use->secret.settings->id.data, SECRET_ID_SIZE) != 0)
        return fail(fault, "the secret \"%s\" was replaced while this waited; send it again",
                    use->name);
    return 0;
}

static void send_value(const struct secret_use *use, const Portero__ToKeyring *request)
{
    Portero__FromKeyring answer = PORTERO__FROM_KEYRING__INIT;
    Portero__Credential credential = PORTERO__CREDENTIAL__INIT;
    struct fault fault;

    credential.header = use->secret.settings->header;
    credential.user = use->secret.settings->user;
    credential.path = request->path;
    credential.modes = use->estimate->modes;
    credential.value = (ProtobufCBinaryData){use->secret.value.length, use->secret.value.data};
    credential.meter = is_metered(use) ? use->estimate->api : PORTERO__API__NO_API;
    credential.ask_usage = use->price && use->estimate->silent_stream;
    answer.id = request->id;
    if (request->approved && check_unchanged(use, &fault) < 0)
        answer.error = fault.text;
    else
        answer.credential = &credential;
    keyring_send(&answer);
}

/* NULL after the first time. */
static char *warn_of_mode(const struct secret_use *use, const char *modes)
{
    static bool warned;
    const char *model = use->estimate->model;

    if (warned)
        return NULL;
    warned = true;
    return xformat("the provider ran %.64s%.128s, which has no price, so its cost may be "
                   "undercounted; store the secret \"%s\" with --price %.64s%.128s=IN,OUT",
                   modes, model, use->name, modes, model);
}

/* The price is that of the modes in which the model ran. If they have none, another price gives a
 * lower bound, and the rest of the reservation stays. */
static struct settlement settlement_for(const struct secret_use *use, const Portero__Usage *usage,
                                        char **notice)
{
    const char *model = use->estimate->model;

    if (!usage || !is_metered(use))
        return (struct settlement){.partial = true};

    const Portero__Secret__Price *price = money_price(use->secret.settings, usage->modes, model);
    bool unpriced = !price && *usage->modes;
    if (!price)
        price = use->price ? use->price : money_price(use->secret.settings, "", model);
    if (price && unpriced && usage->output)
        *notice = warn_of_mode(use, usage->modes);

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

/* `use` is NULL if the broker gave up on a CHOOSE that needed no END. */
static void end(struct secret_use *use, const Portero__ToKeyring *request)
{
    Portero__FromKeyring answer = PORTERO__FROM_KEYRING__INIT;
    AUTO_FREE char *notice = NULL;
    struct fault fault;

    if (use && use->reservation.ledger) {
        struct settlement settlement = settlement_for(use, request->usage, &notice);
        if (ledger_settle(&use->reservation, request->sent ? &settlement : NULL, &fault) < 0)
            answer.error = fault.text;
    }
    answer.id = request->id;
    answer.notice = notice;
    keyring_send(&answer);
    if (use)
        use_free(use);
}

void use_take_step(const Portero__ToKeyring *request)
{
    Portero__ToKeyring__Step step = request->step;
    struct secret_use *use =
        step == PORTERO__TO_KEYRING__STEP__CHOOSE ? NULL : use_find(request->use);
    bool is_open = use && !use->refusal;

    if (step == PORTERO__TO_KEYRING__STEP__CHOOSE) {
        begin(request);
    } else if (step == PORTERO__TO_KEYRING__STEP__RESERVE && is_open && !use->reservation.ledger) {
        use->question = request->id;
        admit(use);
    } else if (step == PORTERO__TO_KEYRING__STEP__TAKE && is_open && use->reservation.ledger) {
        send_value(use, request);
    } else if (step == PORTERO__TO_KEYRING__STEP__END) {
        end(use, request);
    } else {
        die("the broker asked portero-keyring for a step out of order");
    }
}
