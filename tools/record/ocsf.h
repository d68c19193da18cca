/* Records and checkpoints as OCSF events, a line each. */
#pragma once

#include "broker/query/owners.h"
#include "broker/record/checkpoint.h"
#include "tools/record/common.h"

struct ocsf {
    struct reader *reader;
    const char *log_name; /* the store's origin */
    char host[256];
    struct owners owners;
};

int ocsf_record(struct buf *out, struct ocsf *ocsf, const Record *record, struct fault *fault);

/* `tree` is what the status's checkpoint says. */
void ocsf_checkpoint(struct buf *out, const struct ocsf *ocsf, const struct store_status *status,
                     struct checkpoint tree);
