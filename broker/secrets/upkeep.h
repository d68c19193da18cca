/* What a ledger's owner can do to it, which no broker does. */
#pragma once

#include "broker/secrets/ledger.h"

/* What is reserved in the period for requests that are no longer in flight. */
int ledger_unsettled(const struct ledger *ledger, Period period, int64_t time_ns, uint64_t *amount,
                     struct fault *fault);

/* Gives back what is unsettled in a writable ledger, on every day of its month. */
int ledger_release_unsettled(struct ledger *ledger, uint64_t *amount, struct fault *fault);

enum ledger_repair {
    REPAIR_FAILED = -1,
    REPAIR_NEEDLESS,
    REPAIR_FROM_SUMMARY, /* nothing was lost */
    REPAIR_FROM_REMAINS, /* there was no summary, so only the entries that were whole count */
};

/* Rebuilds a damaged ledger, and keeps the old file with ".damaged" after its name. */
enum ledger_repair ledger_repair(int state, const char *name, int64_t time_ns, struct fault *fault);

char *ledger_path(const char *name, int64_t time_ns); /* within a state folder */

/* Appends to a ledger the entries that only its namesake in the folder `copy` has, so that it
 * counts what either did. Returns whether there were any, or -1. No run may be live. */
int ledger_merge(int state, int copy, const char *file, struct fault *fault);
