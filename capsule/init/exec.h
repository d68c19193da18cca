/* `portero exec`: one more command in a live capsule. */
#pragma once

#include "proto/init.pb-c.h"

/* Forks a process that starts the command and serves `portero exec` on `caller`, which it borrows.
 * If that fails, the caller sees its socket close. */
void exec_start(const Portero__Command *command, const Portero__Context *context, int caller);
