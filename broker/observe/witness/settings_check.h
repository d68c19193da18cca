/* Asking a worker whether a file of git's settings is harmless, while the call that would put the
 * file in place waits. The broker never reads the file, and takes one bit from the answer. */
#pragma once

#include "broker/observe/witness/tracer.h"

struct settings_check {
    void (*on_verdict)(void *owner, struct notification *call, bool harmless);
    void *owner;

    struct channel *worker; /* NULL until it is needed */
    struct notification *waiting[32];
    size_t count;
};

/* Borrows `file`. If the worker fails, or too many calls wait, the verdict is "not harmless". */
void settings_check_ask(struct settings_check *check, const struct run *run,
                        struct notification *call, int file);

/* Ends the worker. For calls that still wait, the verdict is "not harmless". */
void settings_check_end(struct settings_check *check);
