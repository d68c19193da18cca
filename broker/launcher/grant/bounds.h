/* Whether a grant stays within another. The loader asks on paths as written, to refuse early; the
 * launcher asks again on resolved paths, and its answer is the one that counts. */
#pragma once

#include "broker/launcher/grant/items.h"

/* Whether `inner` surely allows nothing that `outer` does not. */
bool grant_is_within(const struct grant *inner, const struct grant *outer);

/* Why one item of `inner` is not within `outer`'s entries, or NULL. Sets *by to the entry whose
 * condition it fails, if that is why. With `host_by_host`, an excepted host need be repeated only
 * by an item that could reach it, which is enough unless `ask` can add more unchecked. */
const char *item_exceeds(const struct grant *inner, struct item item, const struct grant *outer,
                         bool host_by_host, const struct grant_entry **by);

/* The grant against its `within`, and its jails against the grant. Trusts nothing in `grant` beyond
 * what grant_decode() checks, because under the system broker the caller wrote it. */
int grant_check_bounds(const struct grant *grant, struct fault *fault);

/* Passes `stage` on to the jails, sets `stages_protected`, and refuses what cannot be staged. */
int grant_settle_stage(struct grant *grant, struct fault *fault);

/* The default grant must not expose the home folder. */
int grant_check_default(const struct grant *grant, const char *home, struct fault *fault);

/* Sets `jail_bit` and `looser_jails` in each entry. */
void grant_rank_jails(struct grant *grant);
