#include "proto/outcome.h"

#include "proto/base.h"

static const char *const names[] = {
    [OUTCOME_NONE] = "unknown",
    [OUTCOME_ALLOWED] = "allowed",
    [OUTCOME_OUT_OF_SCOPE] = "out_of_scope",
    [OUTCOME_NOT_GRANTED] = "not_granted",
    [OUTCOME_FORBIDDEN] = "forbidden",
    [OUTCOME_PENDING] = "pending",
    [OUTCOME_APPROVED] = "approved",
    [OUTCOME_REJECTED] = "rejected",
    [OUTCOME_EXPIRED] = "expired",
    [OUTCOME_OVER_LIMIT] = "over_limit",
    [OUTCOME_REVOKED] = "revoked",
    [OUTCOME_INVALID] = "invalid",
};

const char *outcome_name(Outcome outcome)
{
    return names[(size_t)outcome < COUNT(names) ? outcome : OUTCOME_NONE];
}
