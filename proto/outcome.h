/* The outcomes of outcome.proto under short names, and as users read them. */
#pragma once

#include <stdbool.h>

#include "proto/outcome.pb-c.h"

typedef Portero__Outcome Outcome;

#define OUTCOME_NONE PORTERO__OUTCOME__NO_OUTCOME
#define OUTCOME_ALLOWED PORTERO__OUTCOME__ALLOWED
#define OUTCOME_OUT_OF_SCOPE PORTERO__OUTCOME__OUT_OF_SCOPE
#define OUTCOME_NOT_GRANTED PORTERO__OUTCOME__NOT_GRANTED
#define OUTCOME_FORBIDDEN PORTERO__OUTCOME__FORBIDDEN
#define OUTCOME_PENDING PORTERO__OUTCOME__PENDING
#define OUTCOME_APPROVED PORTERO__OUTCOME__APPROVED
#define OUTCOME_REJECTED PORTERO__OUTCOME__REJECTED
#define OUTCOME_EXPIRED PORTERO__OUTCOME__EXPIRED
#define OUTCOME_OVER_LIMIT PORTERO__OUTCOME__OVER_LIMIT
#define OUTCOME_REVOKED PORTERO__OUTCOME__REVOKED
#define OUTCOME_INVALID PORTERO__OUTCOME__INVALID

const char *outcome_name(Outcome outcome); /* "out_of_scope" */

static inline bool outcome_permits(Outcome outcome)
{
    return outcome == OUTCOME_ALLOWED || outcome == OUTCOME_APPROVED;
}

static inline bool outcome_refuses(Outcome outcome)
{
    return outcome != OUTCOME_NONE && outcome != OUTCOME_PENDING && !outcome_permits(outcome);
}
