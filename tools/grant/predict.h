/* How a run would answer a request, for `portero check` and the console's simulation. Pure. */
#pragma once

#include "broker/policy/decide.h"
#include "broker/shared/leak.h"

/* request_parse() from one line, as `arg` shows it. A mail's subject or the SQL may be left out. */
void request_parse_line(struct request *request, const char *tool, const char *line,
                        const char *cwd, const char *home);

/* decide(), and then the refusals that a run adds from the request alone: a mail that cannot be
 * written, and an argument that holds a key. */
void predict(const struct grant *grant, const struct run_state *state,
             const struct leak_rules *rules, const struct request *request,
             struct decision *decision);

/* Puts a refusal in the place of the decision. */
void predict_refuse(struct decision *decision, Outcome outcome, const char *advice,
                    const char *rule, ...) PRINTF(4, 5);

/* A broker keeps its state until it exits; a simulation frees it. */
void run_state_free(struct run_state *state);
