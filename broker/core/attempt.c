/* The path of a request: decide, find what led to it, ask a person if need be, record, and only
 * then let its owner act. Only this file and question.c ever change a decision. */
#include "broker/core/private.h"
#include "proto/text.h"

/* The witness does not wait for records, so beyond this many it gets no attribution. */
enum {
    MAX_UNSETTLED_ATTRIBUTED = 1024
};

static LIST_HEAD(attempts, attempt_private) cuttable;

uint64_t attempt_next_number(void)
{
    static uint64_t count;
    return ++count;
}

void attempt_init(struct attempt *attempt, struct capsule *capsule)
{
    struct attempt_private *own = xcalloc(1, sizeof(*own));

    services.catch_up();
    *own = (struct attempt_private){.attempt = attempt};
    *attempt = (struct attempt){
        .via = PORTERO__RECORD__VIA__BROKER,
        .run = &core.run,
        .capsule = capsule_ref(capsule),
        .number = attempt_next_number(),
        .time_ns = clock_wall_ns(),
        .decision = &own->decision,
        .private = own,
    };
}

void attempt_free(struct attempt *attempt)
{
    struct attempt_private *own = attempt->private;

    if (own->listed)
        LIST_REMOVE(own, link);
    question_free(own->question);
    free(own->unrecorded);
    free(own);
    request_free(&attempt->request);
    free(attempt->exe);
    free(attempt->from);
    capsule_unref(attempt->capsule);
    *attempt = (struct attempt){0};
}

bool attempt_is_refused(const struct attempt *attempt)
{
    return outcome_refuses(attempt->decision->outcome);
}

bool attempt_is_unrecorded(const struct attempt *attempt)
{
    return attempt->private->unrecorded;
}

uint64_t attempt_seq(const struct attempt *attempt)
{
    return attempt->private->seq;
}

uint64_t attempt_first_seq(const struct attempt *attempt)
{
    return attempt->private->ref ? attempt->private->ref : attempt->private->seq;
}

/* The owner may have chosen a key or a jail from the entry of an earlier decision. So once that
 * entry is revoked the attempt is too, even where another entry would cover it. */
const struct decision *attempt_decide(struct attempt *attempt)
{
    struct attempt_private *own = attempt->private;
    struct decision *decision = &own->decision;
    const struct grant_entry *jail_of = attempt->capsule->jail_of;

    attempt->request.jail = jail_of ? jail_of->name : NULL;
    if (!own->overruled && decision->entry)
        own->overruled = decide_continue(&core.state, &attempt->request, decision) == CUT_REVOKED;
    if (!own->overruled)
        decide(attempt->capsule->grant, &core.state, &attempt->request, decision);
    return decision;
}

/* The witness lets a call go on without waiting for its record, unless a person is asked. */
static bool is_after_the_fact(const struct attempt *attempt)
{
    return attempt->via == PORTERO__RECORD__VIA__WITNESS && !attempt->private->question &&
           attempt->decision->outcome != OUTCOME_PENDING;
}

void attempt_refuse(struct attempt *attempt, Outcome outcome, const char *rule, const char *advice)
{
    struct decision refusal = {.outcome = outcome};

    if (!outcome_refuses(outcome))
        die("an attempt was refused with an outcome that permits");
    decision_set_words(&refusal, rule, advice);
    attempt->private->decision = refusal;
    attempt->private->overruled = true;
}

/* Leaves the decision as it is: what has begun was permitted, and its replies say so. */
static enum cut cut_of(const struct attempt *attempt)
{
    struct decision now = *attempt->decision;
    return decide_continue(&core.state, &attempt->request, &now);
}

bool attempt_may_act(const struct attempt *attempt)
{
    return attempt->private->acting && !attempt_is_refused(attempt) && !cut_of(attempt);
}

char *attempt_explain(const struct attempt *attempt)
{
    const struct request *request = &attempt->request;
    struct decision decision = *attempt->decision;
    AUTO_FREE char *asked =
        xformat("%.100s%s%.500s", request->tool, *request->arg ? " " : "", request->arg);
    AUTO_BUF struct buf shown = BUF(8 * KIB);

    text_escape(&shown, asked, strlen(asked));
    if (!attempt_is_refused(attempt) && attempt->private->unrecorded)
        return xformat("%s was not done, because it could not be recorded: %s", buf_text(&shown),
                       attempt->private->unrecorded);
    if (!attempt_is_refused(attempt))
        decide_continue(&core.state, request, &decision);
    return xformat("%s was refused as %s by the rule: %s%s%s", buf_text(&shown),
                   outcome_name(decision.outcome), decision.rule, *decision.advice ? "; " : "",
                   decision.advice);
}

void journal_result(const struct capsule *capsule, uint64_t ref, const Portero__Result *result)
{
    Portero__Record record = PORTERO__RECORD__INIT;

    if (capsule)
        capsule_name_in(&record, capsule);
    record.kind = PORTERO__RECORD__KIND__RESULT;
    record.ref = ref;
    record.result = (Portero__Result *)result;
    if (record.ref)
        journal_note(&record);
}

void attempt_result(const struct attempt *attempt, const Portero__Result *result)
{
    journal_result(attempt->capsule, attempt->private->seq, result);
}

static void make_cuttable(struct attempt_private *own)
{
    if (!own->listed)
        LIST_INSERT_HEAD(&cuttable, own, link);
    own->listed = true;
}

/* The run may have narrowed while the record was written. The witness's calls are done by now. */
void attempt_settle(void *argument)
{
    struct attempt *attempt = argument;
    struct attempt_private *own = attempt->private;
    Portero__Result result = PORTERO__RESULT__INIT;

    if (attempt_is_refused(attempt) && !attempt->probe)
        services.note_refusal(attempt);
    if (outcome_permits(own->decision.outcome) && own->seq && !is_after_the_fact(attempt)) {
        enum cut why = decide_continue(&core.state, &attempt->request, &own->decision);
        result.error = why == CUT_REVOKED ? "revoked before it was done"
                                          : "private data was read before it was done";
        if (why)
            attempt_result(attempt, &result);
        own->acting = !why;
    }
    core.unsettled--;
    attempt->on_settled(attempt);
}

static void settle_tallied(int fd UNUSED, short what UNUSED, void *attempt)
{
    services.note_attempt(attempt, true);
    attempt_settle(attempt);
}

static void on_recorded(void *argument, uint64_t seq, const struct fault *fault)
{
    struct attempt *attempt = argument;
    struct attempt_private *own = attempt->private;
    bool is_pending = own->decision.outcome == OUTCOME_PENDING;
    bool widens = own->decision.outcome == OUTCOME_APPROVED && own->decision.widens;

    own->seq = seq;
    services.note_attempt(attempt, false);
    if (fault && !own->unrecorded)
        own->unrecorded = xstrdup(fault->text);
    if (own->counts_repeats)
        services.repeat_recorded(&own->repeat_key, seq);
    if ((is_pending || widens) && fault)
        question_cancel(own->question);
    if (is_pending && !fault)
        question_ask(own->question);
    else if (widens && !fault)
        run_widen(&own->question->widening);
    else if (own->decision.marks_private)
        cut_await(attempt_settle, attempt);
    else
        attempt_settle(attempt);
}

Portero__Record attempt_record(const struct attempt *attempt)
{
    const struct attempt_private *own = attempt->private;
    struct question *question = own->question;
    Portero__Record record = PORTERO__RECORD__INIT;

    record.kind = PORTERO__RECORD__KIND__ATTEMPT;
    record.time_ns = question && question->answered ? 0 : attempt->time_ns;
    record.ref = own->ref;
    record.tool = wire_bytes(attempt->request.tool);
    record.arg = wire_bytes(attempt->request.arg);
    record.target = wire_bytes(attempt->request.target);
    record.outcome = own->decision.outcome;
    record.rule = (char *)own->decision.rule;
    record.via = attempt->via;
    record.exe = wire_bytes(attempt->exe);
    record.strength =
        attempt->watched ? PORTERO__RECORD__STRENGTH__WATCHED : PORTERO__RECORD__STRENGTH__ENFORCED;
    record.op = (char *)(attempt->op ? attempt->op : "");
    record.from = wire_bytes(attempt->from);
    record.probe = attempt->probe;
    record.delegated = attempt->delegated;
    capsule_name_in(&record, attempt->capsule);
    record.jail = attempt->capsule->jail_of ? attempt->capsule->jail_of->name : "";
    if (question && (question->answered || record.outcome == OUTCOME_PENDING)) {
        record.approver = question->approver ? question->approver : "";
        record.reason = question->reason ? question->reason : "";
        record.trigger = question->trigger;
        record.request_sha256 = (ProtobufCBinaryData){SHA256_SIZE, question->sha256};
    }
    return record;
}

static void record_with(void *argument, Portero__Trigger *const *triggers, size_t count,
                        const char *excerpt)
{
    struct attempt *attempt = argument;
    Portero__Record record = attempt_record(attempt);

    if (count) {
        record.trigger = triggers[0];
        record.candidates = (Portero__Trigger **)triggers + 1;
        record.n_candidates = count - 1;
        if (record.outcome == OUTCOME_PENDING)
            question_keep_trigger(attempt->private->question, triggers[0], excerpt);
    }
    journal_add(&record, is_after_the_fact(attempt) ? RECORD_SOON : RECORD_NOW,
                attempt->target_limit, on_recorded, attempt);
}

/* True if it was counted, or dropped past the limit, and so gets no record of its own. */
static bool is_tallied(struct attempt *attempt)
{
    struct attempt_private *own = attempt->private;
    bool witnessed = is_after_the_fact(attempt);

    if (witnessed && is_past_record_limit(core.run.grant, &core.state)) {
        journal_drop();
        return true;
    }
    own->counts_repeats = !own->ref && (witnessed || attempt_is_refused(attempt));
    if (!own->counts_repeats)
        return false;
    Portero__Record record = attempt_record(attempt);
    return services.count_repeat(&record, false, &own->repeat_key, &own->seq);
}

void attempt_proceed(struct attempt *attempt)
{
    const struct decision *decision = attempt->decision;

    if (decision->outcome == OUTCOME_PENDING && !question_begin(attempt))
        return;
    const struct question *question = attempt->private->question; /* which that may have replaced */

    /* At once, so that whatever is decided while this one is recorded already meets the mark. */
    if (outcome_permits(decision->outcome) && decision->marks_private)
        cut_for_mark();

    if (is_tallied(attempt))
        run_later(settle_tallied, attempt);
    else if (outcome_permits(decision->outcome) || attempt->probe ||
             (question && question->answered) || core.unsettled > MAX_UNSETTLED_ATTRIBUTED ||
             journal_is_congested())
        record_with(attempt, NULL, 0, NULL);
    else
        services.attribute(attempt, record_with, attempt);
}

void attempt_submit(struct attempt *attempt)
{
    struct attempt_private *own = attempt->private;

    core.unsettled++;
    if (!own->ref)
        own->ref = own->seq;
    own->seq = 0;
    own->acting = false;
    if (!is_after_the_fact(attempt)) {
        attempt_decide(attempt);
        make_cuttable(own);
    }
    attempt_proceed(attempt);
}

void attempt_follows(struct attempt *attempt, const struct attempt *earlier)
{
    attempt->private->ref = earlier->private->seq;
}

bool attempt_redeem(struct attempt *attempt, const struct attempt *earlier)
{
    struct attempt_private *own = attempt->private;
    Outcome now = attempt_decide(attempt)->outcome;

    if (!attempt_may_act(earlier) || earlier->capsule != attempt->capsule ||
        earlier->request.id != attempt->request.id ||
        !equal(earlier->request.target, attempt->request.target) ||
        (now != OUTCOME_ALLOWED &&
         (now != OUTCOME_PENDING || earlier->decision->outcome != OUTCOME_APPROVED)))
        return false;
    own->decision.outcome = OUTCOME_ALLOWED;
    own->seq = earlier->private->seq;
    own->acting = true;
    make_cuttable(own);
    return true;
}

void attempt_abandon(struct attempt *attempt)
{
    attempt->private->abandoned = true;
    approvals_withdraw(attempt->private->question);
}

/* An owner may free any attempt when it is told, so each is taken from a list of those still to
 * see. One that is being recorded is asked again when it settles. */
void attempts_review(void)
{
    struct attempts unseen = LIST_HEAD_INITIALIZER(unseen);
    struct attempt_private *own;

    while ((own = LIST_FIRST(&cuttable))) {
        LIST_REMOVE(own, link);
        LIST_INSERT_HEAD(&unseen, own, link);
    }
    while ((own = LIST_FIRST(&unseen))) {
        struct attempt *attempt = own->attempt;
        enum cut why = cut_of(attempt);

        LIST_REMOVE(own, link);
        LIST_INSERT_HEAD(&cuttable, own, link);
        if (why)
            approvals_withdraw(own->question);
        if (why && own->acting) {
            own->acting = false;
            if (attempt->on_cut)
                attempt->on_cut(attempt, why);
        }
    }
}
