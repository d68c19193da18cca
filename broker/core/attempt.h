/* The one path of every request: decide, find what led to it, ask a person if need be, record, and
 * only then act. */
#pragma once

#include "broker/core/capsule.h"
#include "proto/record.pb-c.h"

struct attempt {
    /* Set by whoever submits it, after attempt_init(). */
    struct request request;
    Portero__Record__Via via;
    char *exe;
    bool probe;         /* a routine look for an optional file */
    bool watched;       /* only the witness stands behind the outcome */
    uint64_t overturns; /* the permitted record, never acted on, that a refusal follows up */
    /* All that a person must see, as a JSON object; it is then frozen. Only called if one is asked,
     * and if it is NULL they see tool, arg and target. */
    void (*describe)(struct attempt *attempt, struct buf *json);
    /* Optional: it is on record as pending, and now waits. */
    void (*on_waiting)(struct attempt *attempt);
    /* Exactly once, from the loop; the owner may then free it. Act only if attempt_may_act(). */
    void (*on_settled)(struct attempt *attempt);

    /* Filled in on the way. */
    struct run *run;
    uint32_t capsule_id; /* its capsule may end first; see capsule_find() */
    const struct grant *grant;
    const char *jail;
    int64_t time_ns;
    struct decision decision;
    uint64_t seq;
    char *unrecorded; /* why it could not be recorded, or NULL */
    struct attempt_inner *inner;
};

void attempt_init(struct attempt *attempt, const struct capsule *capsule);
void attempt_free(struct attempt *attempt); /* not between attempt_submit() and `on_settled` */

/* Optional, before attempt_submit(): decides without recording, so that the owner can prepare or
 * apply a check of its own with attempt_refuse(). */
const struct decision *attempt_decide(struct attempt *attempt);
void attempt_refuse(struct attempt *attempt, Outcome outcome, const char *rule, const char *advice);

void attempt_submit(struct attempt *attempt);
/* For a permitted one that was refused before it was acted on: submits it again, as a follow-up. */
void attempt_overturn(struct attempt *attempt);

/* Whoever asked has left. A question to a person is withdrawn; `on_settled` still comes. */
void attempt_abandon(struct attempt *attempt);

/* Permitted and on disk. */
bool attempt_may_act(const struct attempt *attempt);

/* For one that may not act: what was refused, by which rule, and how to grant it. */
char *attempt_explain(const struct attempt *attempt);

void attempts_start(struct run *run);
void attempts_reconsider(struct run *run); /* after a revocation: withdraws what it made moot */
bool attempts_busy(const struct run *run);
