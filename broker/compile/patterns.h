/* From the text of `deny` and `protect` rules to the form that broker/policy matches by. Pure. */
#pragma once

#include "broker/policy/guard.h"

/* `text`, without any "!" or anchor, starts at `root`, which is taken literally, or anywhere if
 * that is NULL. With `follow`, leading literal names go into `base`, so links among them get
 * resolved. */
void pattern_compile(struct pattern *pattern, const char *root, const char *text, bool follow);
void pattern_free(struct pattern *pattern);

bool pattern_may_match_below(const struct pattern *pattern, const char *folder);
struct list pattern_keys(const struct pattern *pattern); /* for the sieve */

/* `glob` starts at `root`, or anywhere if that is NULL. */
struct guard_rule *guards_add(struct guards *guards, const char *root, const char *glob,
                              struct guard guard, bool negated);
void guards_index(struct guards *guards); /* again, after their bases were resolved */
