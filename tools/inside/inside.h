/* What the commands that run in a capsule share. */
#pragma once

#include "capsule/client/client.h"

/* A call that says once, on stderr, when it waits for a person. */
portero_call *inside_call_new(const char *tool, char *const *args) NEVER_NULL;

/* Says why the call gave PORTERO_FAILED or PORTERO_REFUSED, and returns the exit status. */
int inside_report(const portero_call *call, int result);

/* `portero call --pipe`. With `hold`, a file or folder is kept open and not read or written. */
int inside_pipe(bool hold);

bool inside_wants_help(int argc, char **argv);
