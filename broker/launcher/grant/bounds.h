/* Whether a grant stays within another. The loader asks on paths as written, to refuse early; the
 * launcher asks again on resolved paths, and its answer is the one that counts. */
#pragma once

#include "broker/launcher/grant/items.h"

/* Whether `inner` surely allows nothing that `outer` does not. */
bool grant_is_within(const struct grant *inner, const struct grant *outer);

/* The grant against its `within`, and its jails against the grant. Trusts nothing in `grant` beyond
 * what grant_decode() checks, because under the system broker the caller wrote it. */
int grant_check_bounds(const struct grant *grant, struct fault *fault);

/* Passes `stage` on to the jails, sets `stages_protected`, and refuses what cannot be staged. */
int grant_settle_stage(struct grant *grant, struct fault *fault);

/* The default grant must not expose the home folder. */
int grant_check_default(const struct grant *grant, const char *home, struct fault *fault);

/* Sets `jail_bit` and `looser_jails` in each entry. */
void grant_rank_jails(struct grant *grant);
