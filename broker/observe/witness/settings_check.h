/* Asking a worker whether a file of git's settings is harmless, while the call that would put the
 * file in place waits. The broker never reads the file, and takes one bit from the answer. */
#pragma once

#include <linux/seccomp.h>

#include "broker/core/run.h"

struct settings_check {
    void (*on_verdict)(void *owner, const struct seccomp_notif *call, bool harmless);
    void *owner;

    struct channel *worker; /* NULL until it is needed */
    struct seccomp_notif waiting[32];
    size_t count;
};

/* Borrows `file`. If the worker fails, or too many calls wait, the verdict is "not harmless". */
void settings_check_ask(struct settings_check *check, struct run *run,
                        const struct seccomp_notif *call, int file);

/* Ends the worker. Calls that still wait get no verdict. */
void settings_check_free(struct settings_check *check);
