/* `portero check GRANT TOOL ARG...`: one request, answered as a run would answer it. */
#pragma once

#include "broker/policy/decide.h"

/* Prints the answer and returns the exit status. `state` is the open state folder, or -1. */
int check_request(int state, struct grant *grant, const struct run_state *run,
                  const struct list *words, bool json);
