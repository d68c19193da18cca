/* Grants and requests for tests. The JSON is written with single quotes; the project is /p, the
 * home /h and the state folder /p/state. */
#pragma once

#include "broker/policy/decide.h"

struct grant *grants_try(const char *json, struct fault *fault);
struct grant *grants_make(const char *json); /* fails the test if it is refused */

/* `line` is "TOOL ARG". With a leading "!" it is a program's own open, and a path that ends in a
 * slash is a folder. `state` may be NULL. */
struct decision grants_decide(const struct grant *grant, const struct run_state *state,
                              const char *line);
void grants_request(struct request *request, const char *line);
