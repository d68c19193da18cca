/* Between one attempt and portero-keyring, which chooses the key and reserves the worst case before
 * the attempt is submitted, gives the value once it is on record, and settles at its end. */
#include "broker/mediate/secrets/part.h"

struct secret_use {
    uint64_t id;
    struct attempt *attempt;
    secrets_admitted *admitted;      /* if the attempt has its record already */
    const struct grant_entry *entry; /* under which the key was chosen */
    Portero__Findings *findings;
    Portero__Credential *guard; /* without a value; NULL unless the host is a secret's */
    bool injects;               /* the keyring has this use, or may have */
    bool reserves;              /* it has been told to reserve */
    bool sent;
};

static size_t use_count;
static const Portero__FromKeyring *taken; /* while an `on_settled` runs for the second time */
static uint64_t taken_for;                /* the id of that use, or 0 */

bool secrets_in_use(void)
{
    return use_count > 0;
}

static void ask(struct secret_use *use, Portero__ToKeyring *request, Portero__ToKeyring__Step step,
                keyring_done *done)
{
    request->step = step;
    request->use = use->id;
    keyring_ask(request, done, use);
}

/* The use may be gone afterwards. */
static void proceed(struct secret_use *use)
{
    screen_attempt(use->attempt, use->findings, use->guard);
    if (use->admitted)
        use->admitted(use->attempt, use);
    else
        attempt_submit(use->attempt);
}

static void on_checked(void *context, const Portero__FromKeyring *answer)
{
    struct secret_use *use = context;

    secrets_mask(answer->rule, strlen(answer->rule), true);
    secrets_mask(answer->advice, strlen(answer->advice), true);
    if (*answer->error)
        attempt_refuse(use->attempt, OUTCOME_INVALID, "the stored secrets are out of reach",
                       answer->error);
    else if (answer->refusal)
        attempt_refuse(use->attempt, answer->refusal, answer->rule, answer->advice);
    proceed(use);
}

/* A request with a leak must not run a secret's command, or count against a cap. */
static void on_chosen(void *context, const Portero__FromKeyring *answer)
{
    struct secret_use *use = context;
    Portero__ToKeyring request = PORTERO__TO_KEYRING__INIT;

    use->injects = answer->injects || *answer->error;
    use->guard = answer->credential ? wire_copy(&answer->credential->base) : NULL;
    if (!answer->injects || answer->refusal || use->reserves ||
        screen_attempt(use->attempt, use->findings, use->guard))
        on_checked(use, answer);
    else
        ask(use, &request, PORTERO__TO_KEYRING__STEP__RESERVE, on_checked);
}

static struct secret_use *submit(struct attempt *attempt, const Portero__Findings *findings,
                                 const struct url *url, bool for_login, secrets_admitted *admitted)
{
    static uint64_t last_id;
    struct secret_use *use = xcalloc(1, sizeof(*use));
    Portero__ToKeyring request = PORTERO__TO_KEYRING__INIT;

    use_count++;
    if (attempt->decision->outcome == OUTCOME_NONE)
        attempt_decide(attempt);
    *use = (struct secret_use){.id = ++last_id,
                               .attempt = attempt,
                               .admitted = admitted,
                               .entry = attempt->decision->entry,
                               .findings = findings ? wire_copy(&findings->base) : NULL};
    request.capsule = secrets_capsule_number(attempt->capsule);
    request.secret =
        use->entry && use->entry->secret && !attempt->decision->keyless ? use->entry->secret : "";
    if (!url || attempt_is_refused(attempt) ||
        (for_login ? !*request.secret
                   : !secrets_named(request.capsule ? attempt->capsule->grant : attempt->run->grant,
                                    NULL))) {
        proceed(use);
    } else {
        request.host = url->host;
        request.port = url->port;
        request.tls = url->tls;
        request.login = for_login;
        request.estimate = findings ? findings->estimate : NULL;
        request.reserve = use->reserves = !screen_may_refuse(attempt, findings);
        ask(use, &request, PORTERO__TO_KEYRING__STEP__CHOOSE, on_chosen);
    }
    return admitted ? NULL : use;
}

struct secret_use *secrets_submit(struct attempt *attempt, const Portero__Findings *findings,
                                  secrets_admitted *admitted)
{
    return submit(attempt, findings, &attempt->request.url, false, admitted);
}

struct secret_use *secrets_submit_login(struct attempt *attempt, const struct url *server,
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

/* The run may have narrowed while the keyring was asked. */
static void on_taken(void *context, const Portero__FromKeyring *answer)
{
    const struct secret_use *use = context;
    struct attempt *attempt = use->attempt;

    if (attempt_may_act(attempt)) {
        taken = answer;
        taken_for = use->id;
        attempt->on_settled(attempt);
        taken_for = 0;
        return;
    }
    if (!outcome_refuses(attempt_decide(attempt)->outcome))
        attempt_refuse(attempt, OUTCOME_REVOKED, "private data was read before it was done",
                       "try it again, and a person will be asked");
    attempt_submit(attempt);
}

bool secrets_await_key(struct secret_use *use)
{
    Portero__ToKeyring request = PORTERO__TO_KEYRING__INIT;

    if (!use || !use->injects || taken_for == use->id)
        return false;
    request.path = use->attempt->request.url.path;
    request.approved = use->attempt->decision->outcome == OUTCOME_APPROVED;
    ask(use, &request, PORTERO__TO_KEYRING__STEP__TAKE, on_taken);
    return true;
}

int secrets_credential(struct secret_use *use, const Portero__Credential **credential,
                       struct fault *fault)
{
    *credential = use->guard;
    if (!use->injects)
        return 0;
    if (taken_for != use->id || use->attempt->decision->entry != use->entry)
        return fail(fault, "the run's rights narrowed while it was being decided; try again");
    if (!taken->credential)
        return fail(fault, "%s", taken->error);
    use->sent = true;
    *credential = taken->credential;
    return 0;
}

static void on_ended(void *context, const Portero__FromKeyring *answer)
{
    struct secret_use *use = context;

    if (*answer->notice)
        run_notice("%s", answer->notice);
    if (*answer->error && (answer->id || use->sent))
        run_notice("a request's cost was not settled: %s", answer->error);
    wire_free(&use->findings);
    wire_free(&use->guard);
    free(use);
    use_count--;
}

void secrets_end(struct secret_use *use, const Portero__Usage *usage)
{
    Portero__ToKeyring request = PORTERO__TO_KEYRING__INIT;

    request.sent = use && use->sent;
    request.usage = (Portero__Usage *)usage;
    if (use && use->injects)
        ask(use, &request, PORTERO__TO_KEYRING__STEP__END, on_ended);
    else if (use)
        on_ended(use, &(Portero__FromKeyring)PORTERO__FROM_KEYRING__INIT);
}
