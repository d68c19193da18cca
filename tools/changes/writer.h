/* The only code that changes a project's files on the host. */
#pragma once

#include "tools/changes/set.h"

typedef Portero__ChangePlan ChangePlan;

/* Takes the host from each step's `before` to its `after`, and puts `set->list` in the place of the
 * stored set: all of that, or nothing. The plan is on record already, and how it ended is left for
 * journal_flush(). */
int writer_run(struct set *set, const ChangePlan *plan, struct fault *fault);

bool writer_was_interrupted(const struct set *set);
/* Finishes that plan, or rolls it back. */
int writer_recover(struct set *set, struct fault *fault);

/* Whether a step changes no more than a mode. */
bool step_sets_mode(const Change *step);
