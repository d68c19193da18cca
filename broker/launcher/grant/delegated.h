/* A sub-agent's grant beside its parent's. These checks tell an agent early, and in plain words,
 * that it asked for too much. Safety does not rest on them: decide() asks every ancestor, and the
 * mounts come from the parent's. Pure. */
#pragma once

#include "broker/policy/grant.h"
#include "proto/outcome.h"

enum {
    DELEGATED_MAX_DEPTH = 8,
    DELEGATED_MAX_ITEMS = 256,   /* entries, paths, hosts, commands and so on, jails included */
    DELEGATED_MAX_PATTERNS = 64, /* with those of the sub-agents above it */
    DELEGATED_MAX_PATTERN_LENGTH = 128,
};

#define DELEGATED_UNNAMED "sub-agent"
#define DELEGATED_COMMAND "(the-run's)" /* stands for a server's, which an agent is not told */

/* In both, `grant->parent` is set. Each returns OUTCOME_NONE, or a refusal that `fault` explains.
 */

/* First of all, since the broker will match against what an agent chose. */
Outcome delegated_check_size(const struct grant *grant, struct fault *fault);

/* Once its scopes are resolved. If it is no wider, this also gives it what it inherits. */
Outcome delegated_admit(struct grant *grant, uint32_t ordinal, struct fault *fault);
