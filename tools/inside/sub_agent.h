/* `portero run` inside a capsule. */
#pragma once

#include "tools/run/options.h"

/* Starts the command as a sub-agent, and exits as it does. */
_Noreturn void sub_agent_run(struct run_options *options);
