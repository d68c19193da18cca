/* The signed record of a change to a secret, a token or a key. It says who, and holds no value. */
#pragma once

#include "broker/record/store.h"

struct audit {
    Portero__Record__Kind kind;
    const char *op, *name;
    const char *terms; /* what it allows from now on; may be NULL */
    uint64_t seq;      /* once it is on record */
};

/* To a store that is open. `error` is "" unless the change failed. */
int audit_append(struct store *store, struct audit *audit, const char *error, struct fault *fault);

/* Before a change that gives something. If this fails, the change must not be made. */
int audit_begin(struct audit *audit, struct fault *fault);

/* If that change then fails. */
void audit_failed(const struct audit *audit, const struct fault *why);

/* After a change that takes away or mends, which a broken store must not hold up. Returns the exit
 * status, and has said what went wrong. */
int audit_done(struct audit audit);
