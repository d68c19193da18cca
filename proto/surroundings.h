/* What a command learns from where it was started. The broker is told instead. */
#pragma once

#include "proto/fault.h"

/* Only to explain a failure: nothing is enforced by it. */
bool place_is_capsule(void);

/* The state folder's absolute path, from the environment. It may not exist yet. */
char *place_state(struct fault *fault);
