/* What attempt.c and asking.c share. */
#pragma once

#include "broker/core/approvals.h"
#include "broker/observe/repeats.h"

struct attempt_inner {
    bool overruled; /* by attempt_refuse() */
    bool abandoned;
    bool counts_repeats;
    struct repeat_key repeat_key;
    uint64_t ref; /* its pending record, once it is answered */
    char *approver;

    /* From the moment that it is pending. */
    LIST_ENTRY(attempt_inner) asking_link;
    struct attempt *attempt;
    struct question question;
    struct buf frozen;
    uint8_t sha256[SHA256_SIZE];
    char *matter; /* equal for questions that one answer settles, or that a rejection silences */
    bool asked, follows;
    Portero__Trigger *trigger;
    char *excerpt;
};

struct attempts {
    size_t unsettled;
    bool private_cut_done;
    LIST_HEAD(, attempt_inner) asking;
    struct list rejected; /* their `matter` */
};

/* attempt.c: records the decision as it stands, and goes on from there. */
void attempt_proceed(struct attempt *attempt);

/* asking.c. Freezes a pending attempt. Returns false if it now follows an earlier question instead;
 * it may also refuse the attempt. */
bool asking_begin(struct attempt *attempt);
void asking_keep_trigger(struct attempt *attempt, const Portero__Trigger *trigger,
                         const char *excerpt);
void asking_ask(struct attempt *attempt);    /* once it is on record */
void asking_cancel(struct attempt *attempt); /* it could not be recorded */
void asking_withdraw(struct attempt *attempt);
