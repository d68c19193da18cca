/* What the commands for live runs share. */
#pragma once

#include "broker/query/live.h"

/* Returns the state folder's path, which the client borrows; or complains and returns NULL. */
char *live_client(struct operator_client *client);

/* The id of the run that a person means by `name`. */
char *live_find_run(const char *state, const char *name, struct fault *fault);

/* Each prints, and returns the exit status. */
int live_usage(const char *usage, bool asked_for);
int live_failure(const struct fault *fault);

/* Passes on the result of an answer or a revocation, with a note if it is not yet on disk. */
int live_note_unrecorded(int result);

/* After something was not found: points to --system, if this host seems to have a system broker. */
void live_hint_system(void);
