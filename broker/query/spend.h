/* Spending against caps, for `portero spend` and the console. It holds no value. */
#pragma once

#include "broker/secrets/ledger.h"
#include "proto/buf.h"

struct spending {
    const char *name;
    const Portero__Secret *settings;
    Period period, request_period; /* of the caps; the month where there is none */
    struct totals totals;          /* over `period` */
    uint64_t unsettled;            /* the part of `totals.reserved` that is not in flight */
    uint64_t requests;             /* over `request_period` */
    uint64_t today, month, remaining;
    int64_t resets_ns;
};

typedef void spending_callback(void *context, const struct spending *spending);

/* Visits each stored secret, by name. `state` is the open state folder. One that cannot be read is
 * passed over, and makes it fail in the end. */
int spending_each(int state, spending_callback *visit, void *context, struct fault *fault);

void spending_json(const struct spending *spending, struct buf *out);
const char *provider_name(Portero__Secret__Provider provider); /* NULL for none */

/* A JSON array with an object for each stored secret, as docs/secrets.md describes it. The caller
 * frees it. */
char *spend_report(int state, struct fault *fault);
