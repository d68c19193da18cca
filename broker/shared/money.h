/* Money is a whole number of billionths of a dollar. Sums saturate, and costs round up. */
#pragma once

#include "proto/buf.h"
#include "proto/keys.pb-c.h"
#include "proto/secret.pb-c.h"

#define DOLLAR UINT64_C(1000000000)
#define MONEY_MAX (1000000000 * DOLLAR) /* of a budget or a price */

/* "5", "0.25" or "$1.50", up to the first character that is no part of it. NULL if there is none.
 */
const char *money_parse(const char *text, uint64_t *amount);

struct money_text {
    char text[32];
};

/* "5.00", "0.000125": exact, with at least two decimals. */
struct money_text money_text(uint64_t amount);

/* The model's own price, else that of the longest pattern, else NULL. */
const Portero__Secret__Price *money_price(const Portero__Secret *settings, const char *model);

uint64_t money_cost(const Portero__Secret__Price *price, const Portero__Usage *usage);
uint64_t money_worst_case(const Portero__Secret__Price *price, const Portero__Estimate *estimate);

static inline uint64_t money_add(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}
