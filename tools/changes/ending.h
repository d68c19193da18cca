/* What `portero run` has portero-changes do once the capsule is gone. */
#pragma once

#include <stdbool.h>

/* Completes the run's set, sums it up unless `quiet`, and drops sets that are past the bounds. */
int ending_finish(int changes, const char *id, int git_index, bool quiet);

/* Asks a person at the terminal what to do with the stage. False if an apply or discard failed. */
bool ending_review(int changes, const char *id);
