#include "broker/core/attempt_inner.h"

#include <stdio.h>

#include "broker/observe/sources.h"
#include "broker/observe/summary.h"
#include "proto/text.h"
#include "proto/wire.h"

/* The witness does not wait for records, so beyond this many it gets no attribution. */
enum {
    MAX_UNSETTLED_ATTRIBUTED = 1024
};

void attempts_start(struct run *run)
{
    run->attempts = xcalloc(1, sizeof(*run->attempts));
}

bool attempts_busy(const struct run *run)
{
    return run->attempts->unsettled > 0;
}

void attempt_init(struct attempt *attempt, const struct capsule *capsule)
{
    *attempt = (struct attempt){
        .via = PORTERO__RECORD__VIA__BROKER,
        .run = capsule->run,
        .capsule_id = capsule->id,
        .grant = capsule->grant,
        .jail = capsule->jail_of ? capsule->jail_of->name : "",
        .time_ns = clock_wall_ns(),
        .inner = xcalloc(1, sizeof(struct attempt_inner)),
    };
}

void attempt_free(struct attempt *attempt)
{
    struct attempt_inner *inner = attempt->inner;

    request_free(&attempt->request);
    free(attempt->exe);
    free(attempt->unrecorded);
    if (inner) {
        buf_free(&inner->frozen);
        wire_free(&inner->trigger);
        free(inner->approver);
        free(inner->matter);
        free(inner->excerpt);
        free(inner);
    }
    *attempt = (struct attempt){0};
}

const struct decision *attempt_decide(struct attempt *attempt)
{
    struct decision *decision = &attempt->decision;

    if (attempt->inner->overruled)
        return decision;
    decide(attempt->grant, &attempt->run->state, &attempt->request, decision);
    return decision;
}

static void put_text(char *field, size_t size, const char *text)
{
    AUTO_BUF struct buf shown = BUF(size - 1); /* which stops between two characters */

    text_escape(&shown, text ? text : "", text ? strlen(text) : 0);
    snprintf(field, size, "%s", buf_text(&shown));
}

void attempt_refuse(struct attempt *attempt, Outcome outcome, const char *rule, const char *advice)
{
    struct decision refusal = {.outcome = outcome};

    if (!outcome_refuses(outcome))
        die("an attempt was refused with an outcome that permits");
    put_text(refusal.rule, sizeof(refusal.rule), rule);
    put_text(refusal.advice, sizeof(refusal.advice), advice);
    attempt->decision = refusal;
    attempt->inner->overruled = true;
}

bool attempt_may_act(const struct attempt *attempt)
{
    return outcome_permits(attempt->decision.outcome) && attempt->seq && !attempt->unrecorded;
}

char *attempt_explain(const struct attempt *attempt)
{
    const struct request *request = &attempt->request;
    const struct decision *decision = &attempt->decision;
    AUTO_FREE char *asked =
        xformat("%.100s%s%.500s", request->tool, *request->arg ? " " : "", request->arg);
    AUTO_BUF struct buf shown = BUF(8 * KIB);

    text_escape(&shown, asked, strlen(asked));
    if (attempt->unrecorded && !outcome_refuses(decision->outcome))
        return xformat("%s was not done, because it could not be recorded: %s", buf_text(&shown),
                       attempt->unrecorded);
    return xformat("%s was refused as %s by the rule: %s%s%s", buf_text(&shown),
                   outcome_name(decision->outcome), decision->rule, *decision->advice ? "; " : "",
                   decision->advice);
}

static void settle(void *argument)
{
    struct attempt *attempt = argument;

    attempt->run->attempts->unsettled--;
    attempt->on_settled(attempt);
}

static void settle_from_loop(int fd UNUSED, short what UNUSED, void *attempt)
{
    settle(attempt);
}

/* A revocation may have come while the record was being written, or connections cut. */
static void heed_revocation(struct attempt *attempt)
{
    const struct run_state *state = &attempt->run->state;
    Portero__Result result = PORTERO__RESULT__INIT;
    struct decision now;

    if (!state->all_revoked && !state->revoked.count)
        return;
    decide(attempt->grant, state, &attempt->request, &now);
    if (now.outcome != OUTCOME_REVOKED)
        return;
    attempt->decision = now;
    result.error = "revoked before it was done";
    journal_result(attempt->run, attempt->seq, &result);
}

static void settle_after_cut(void *argument)
{
    struct attempt *attempt = argument;

    attempt->run->attempts->private_cut_done = true;
    heed_revocation(attempt);
    settle(attempt);
}

static void on_recorded(void *argument, uint64_t seq, const struct fault *fault)
{
    struct attempt *attempt = argument;
    struct run *run = attempt->run;

    attempt->seq = seq;
    if (fault)
        attempt->unrecorded = xstrdup(fault->text);
    if (attempt->inner->counts_repeats)
        repeats_recorded(run, &attempt->inner->repeat_key, seq);
    if (attempt->decision.outcome == OUTCOME_PENDING && !fault) {
        asking_ask(attempt);
        return;
    }
    if (attempt->decision.outcome == OUTCOME_PENDING)
        asking_cancel(attempt);
    if (attempt_may_act(attempt) && attempt->via != PORTERO__RECORD__VIA__WITNESS)
        heed_revocation(attempt);
    if (attempt_may_act(attempt) && attempt->decision.marks_private &&
        !run->attempts->private_cut_done)
        run_cut(run, CUT_PRIVATE, settle_after_cut, attempt);
    else
        settle(attempt);
}

static Portero__Record record_of(const struct attempt *attempt)
{
    const struct attempt_inner *inner = attempt->inner;
    Portero__Record record = PORTERO__RECORD__INIT;

    record.kind = PORTERO__RECORD__KIND__ATTEMPT;
    record.time_ns = inner->ref ? 0 : attempt->time_ns;
    record.ref = inner->ref ? inner->ref : attempt->overturns;
    record.tool = wire_bytes(attempt->request.tool);
    record.arg = wire_bytes(attempt->request.arg);
    record.target = wire_bytes(attempt->request.target);
    record.outcome = attempt->decision.outcome;
    record.rule = (char *)attempt->decision.rule;
    record.approver = inner->approver ? inner->approver : "";
    record.via = attempt->via;
    record.exe = wire_bytes(attempt->exe);
    record.strength =
        attempt->watched ? PORTERO__RECORD__STRENGTH__WATCHED : PORTERO__RECORD__STRENGTH__ENFORCED;
    record.probe = attempt->probe;
    record.jail = (char *)attempt->jail;
    record.trigger = inner->trigger;
    if (inner->ref || attempt->decision.outcome == OUTCOME_PENDING)
        record.request_sha256 = (ProtobufCBinaryData){SHA256_SIZE, (uint8_t *)inner->sha256};
    return record;
}

static void record_with(void *argument, Portero__Trigger *const *triggers, size_t count,
                        const char *excerpt)
{
    struct attempt *attempt = argument;
    Portero__Record record = record_of(attempt);

    if (count) {
        record.trigger = triggers[0];
        record.candidates = (Portero__Trigger **)triggers + 1;
        record.n_candidates = count - 1;
        if (record.outcome == OUTCOME_PENDING)
            asking_keep_trigger(attempt, triggers[0], excerpt);
    }
    (attempt->via == PORTERO__RECORD__VIA__WITNESS ? journal_note : journal_commit)(
        attempt->run, &record, on_recorded, attempt);
}

/* True if it was counted, or dropped past the limit, and so gets no record of its own. */
static bool is_tallied(struct attempt *attempt)
{
    struct run *run = attempt->run;
    struct attempt_inner *inner = attempt->inner;
    bool witnessed = attempt->via == PORTERO__RECORD__VIA__WITNESS;
    uint64_t limit = run->grant->limits.records;

    if (witnessed && limit && run->state.records >= limit) {
        journal_drop(run);
        return true;
    }
    inner->counts_repeats = !inner->ref && !attempt->overturns &&
                            (witnessed || outcome_refuses(attempt->decision.outcome));
    if (!inner->counts_repeats)
        return false;
    Portero__Record record = record_of(attempt);
    return repeats_count(run, &record, &inner->repeat_key, &attempt->seq);
}

void attempt_proceed(struct attempt *attempt)
{
    struct run *run = attempt->run;
    const struct decision *decision = &attempt->decision;

    if (decision->outcome == OUTCOME_PENDING && !asking_begin(attempt))
        return;
    /* At once, so that whatever is decided while this one is recorded already meets the mark. */
    if (outcome_permits(decision->outcome) && decision->marks_private)
        run->state.private_read = true;
    if (outcome_refuses(decision->outcome) && !attempt->probe)
        summary_add_refusal(run, attempt);

    if (is_tallied(attempt))
        run_later(run, settle_from_loop, attempt);
    else if (outcome_permits(decision->outcome) || attempt->probe || attempt->inner->ref ||
             run->attempts->unsettled > MAX_UNSETTLED_ATTRIBUTED)
        record_with(attempt, NULL, 0, NULL);
    else
        sources_attribute(run, &attempt->request, record_with, attempt);
}

void attempt_submit(struct attempt *attempt)
{
    attempt->run->attempts->unsettled++;
    if (attempt->via != PORTERO__RECORD__VIA__WITNESS)
        attempt_decide(attempt);
    attempt_proceed(attempt);
}

void attempt_overturn(struct attempt *attempt)
{
    attempt->overturns = attempt->seq;
    attempt->seq = 0;
    attempt_submit(attempt);
}

void attempt_abandon(struct attempt *attempt)
{
    attempt->inner->abandoned = true;
    asking_withdraw(attempt);
}
