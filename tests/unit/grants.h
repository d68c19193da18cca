/* Grants and requests for tests. The JSON is written with single quotes; the project is /p, the
 * home /h and the state folder /p/state. */
#pragma once

#include "broker/compile/decode.h"
#include "broker/launcher/grant/bounds.h"
#include "broker/launcher/grant/encode.h"
#include "broker/policy/decide.h"
#include "tools/grant/load.h"

struct grant *grants_try(const char *json, struct fault *fault);
struct grant *grants_make(const char *json); /* fails the test if it is refused */

/* The message, after it was packed and unpacked. Takes it. */
Portero__Grant *grants_transmit(Portero__Grant *message);

/* What the launcher makes of a message, on paths as they are written. NULL after a fault. */
struct grant *grants_receive(const Portero__Grant *message, struct fault *fault);

/* `line` is "TOOL ARG". With a leading "!" it is a program's own open, and a path that ends in a
 * slash is a folder. `state` may be NULL. */
struct decision grants_decide(const struct grant *grant, const struct run_state *state,
                              const char *line);
void grants_request(struct request *request, const char *line);
