/* What a secret has spent: spend/NAME.YYYY-MM in the state folder, in UTC.
 *
 * The runs share it without a lock, so one that is suspended or killed holds up nobody. Each
 * appends its reservation together with the caps that it is under, and reads the file up to there.
 * Whether a reservation fitted depends only on the entries before it, so every reader agrees on it.
 *
 * A file cannot show that its own end is missing. So totals/NAME.YYYY-MM holds a summary of the
 * entries that were last synced, and a ledger that does not begin with them is refused. */
#pragma once

#include "proto/fault.h"
#include "proto/secret.pb-c.h"

typedef Portero__Secret__Period Period;
#define PERIOD_DAY PORTERO__SECRET__PERIOD__DAY
#define PERIOD_MONTH PORTERO__SECRET__PERIOD__MONTH

struct totals {
    uint64_t spent;    /* with what is reserved */
    uint64_t reserved; /* in flight, or kept for want of a usage */
    uint64_t requests, input, output;
};

struct ledger;

struct reservation {
    struct ledger *ledger; /* NULL if nothing is reserved */
    uint64_t amount;
    uint64_t offset; /* of its entry, whose first byte is locked while the request is in flight */
    uint8_t day;
    bool capped;
};

struct settlement {
    uint64_t cost, input, output;
    bool partial; /* the cost is a lower bound, so the rest of the reservation stays */
};

enum ledger_verdict {
    LEDGER_FAULT = -1,
    LEDGER_RESERVED,
    LEDGER_OVER_BUDGET,
    LEDGER_OVER_REQUESTS,
};

/* The ledger of the month that holds `time_ns`, read to its end. It borrows `state`. Without
 * `writable` nothing is made. */
struct ledger *ledger_open(int state, const char *name, int64_t time_ns, bool writable,
                           struct fault *fault);
void ledger_close(struct ledger *ledger);
bool ledger_serves(const struct ledger *ledger, const char *name, int64_t time_ns);

struct totals ledger_totals(const struct ledger *ledger, Period period, int64_t time_ns);

/* Counts one request and `amount`, if the secret's caps allow. Money, and any request under a cap,
 * is then on disk. */
enum ledger_verdict ledger_reserve(struct ledger *ledger, const Portero__Secret *settings,
                                   uint64_t amount, int64_t time_ns,
                                   struct reservation *reservation, struct fault *fault);

/* Ends a reservation. `settlement` is NULL if the request was never made. After a failure the
 * reservation may still stand. */
int ledger_settle(const struct reservation *reservation, const struct settlement *settlement,
                  struct fault *fault);

const char *period_name(Period period);
int64_t period_end_ns(Period period, int64_t time_ns);
