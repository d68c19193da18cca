/* How long and how large a store may grow, as daemon.json and a user's settings both say it. */
#pragma once

#include "broker/shared/field.h"

enum {
    RETENTION_EVERY_S = 3600
};

struct retention {
    uint64_t days, max_mib; /* 0 for no bound */
};

/* From the key "retention" of `top`, which may be absent. */
int retention_read(const struct field *top, struct retention *retention);

/* The `portero prune` that applies it. Adds nothing if there is no bound. */
void retention_command(struct retention retention, struct list *argv);
