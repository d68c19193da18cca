/* Questions that wait for a person. Answers come only from the operator socket. */
#pragma once

#include "broker/core/attempt.h"
#include "proto/operator.pb-c.h"

struct question {
    struct attempt *attempt;         /* on record as pending, under attempt->seq */
    const char *frozen;              /* the whole request as a JSON object */
    const uint8_t *sha256;           /* of `frozen` */
    const Portero__Trigger *trigger; /* may be NULL */
    const char *excerpt;             /* the trigger's passage */
    /* Exactly once, from the loop: OUTCOME_APPROVED, OUTCOME_REJECTED or OUTCOME_EXPIRED. */
    void (*on_answer)(struct question *question, Outcome answer, const char *approver);
    struct waiting *waiting; /* the approvals' own */
};

extern const struct part approvals_part;

/* The question stays valid, and unchanged, until its answer. */
void approvals_ask(struct run *run, struct question *question);

/* Nobody waits for the answer any more: it expires. */
void approvals_withdraw(struct run *run, struct question *question);

/* For the operator socket. The question after `previous`, oldest first; NULL starts and ends. */
Portero__Question *approvals_next(struct run *run, const Portero__Question *previous);

/* Returns 0, ENOENT if no such question waits, or ESTALE if `sha256` is not its hash. */
int approvals_answer(struct run *run, const char *id, ProtobufCBinaryData sha256, bool approve,
                     const char *approver);
