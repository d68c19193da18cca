/* Starting the capsule's command, on streams that belong to the capsule alone. No descriptor of the
 * host is inherited: a file could be reopened for writing, a socket reconnected, a terminal typed
 * into. */
#pragma once

#include <sys/types.h>

#include "proto/init.pb-c.h"
#include "proto/wire.h"

/* Returns its pid, or -1 with errno set. `far_ends` are as ToCaller.started lists them. */
pid_t command_start(const Portero__Command *command, const Portero__Context *context,
                    struct wire_fds *far_ends);

void command_signal(pid_t command, int number);
