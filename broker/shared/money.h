/* Money is a whole number of billionths of a dollar. Sums saturate, and costs round up. */
#pragma once

#include "proto/buf.h"
#include "proto/keys.pb-c.h"
#include "proto/secret.pb-c.h"

#define DOLLAR UINT64_C(1000000000)
#define MONEY_MAX (1000000000 * DOLLAR) /* of a budget or a price */

struct money_text {
    char text[32];
};

/* "5.00", "0.000125": exact, with at least two decimals. */
struct money_text money_text(uint64_t amount);

/* The model's own price, else that of the longest pattern, else NULL. A price must spell out the
 * modes, such as "fast:": no `*` stands for one. */
const Portero__Secret__Price *money_price(const Portero__Secret *settings, const char *modes,
                                          const char *model);

uint64_t money_cost(const Portero__Secret__Price *price, const Portero__Usage *usage);
uint64_t money_worst_case(const Portero__Secret__Price *price, const Portero__Estimate *estimate);

static inline uint64_t money_add(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t money_less(uint64_t total, uint64_t part)
{
    return total > part ? total - part : 0;
}
