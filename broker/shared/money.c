#include "broker/shared/money.h"

#include <inttypes.h>
#include <stdio.h>

struct money_text money_text(uint64_t amount)
{
    struct money_text out;
    int length = snprintf(out.text, sizeof(out.text), "%" PRIu64 ".%09" PRIu64, amount / DOLLAR,
                          amount % DOLLAR);

    for (int spare = 7; spare > 0 && out.text[length - 1] == '0'; spare--)
        out.text[--length] = '\0';
    return out;
}

const Portero__Secret__Price *money_price(const Portero__Secret *settings, const char *modes,
                                          const char *model)
{
    const Portero__Secret__Price *best = NULL;

    for (size_t i = 0; *model && i < settings->n_prices; i++) {
        const Portero__Secret__Price *price = settings->prices[i];
        if (!starts_with(price->model, modes))
            continue;
        const char *pattern = price->model + strlen(modes);
        if (equal(pattern, model))
            return price;
        if (ends_with(pattern, "*") && strncmp(pattern, model, strlen(pattern) - 1) == 0 &&
            (!best || strlen(price->model) > strlen(best->model)))
            best = price;
    }
    return best;
}

/* OpenAI charges 2.5 times the input for twelve hours, and 1.25 times for a short write. */
static uint64_t half_day_rate(const Portero__Secret__Price *price)
{
    return 2 * price->cache_write;
}

static uint64_t cost_of(uint64_t tokens, uint64_t per_million)
{
    __extension__ unsigned __int128 cost =
        ((unsigned __int128)tokens * per_million + 999999) / 1000000;
    return cost > MONEY_MAX ? MONEY_MAX + 1 : (uint64_t)cost;
}

uint64_t money_cost(const Portero__Secret__Price *price, const Portero__Usage *usage)
{
    return cost_of(usage->input, price->input) + cost_of(usage->output, price->output) +
           cost_of(usage->cache_read, price->cache_read) +
           cost_of(usage->cache_write, price->cache_write) +
           cost_of(usage->cache_write_hour, price->cache_write_hour) +
           cost_of(usage->cache_write_half_day, half_day_rate(price));
}

uint64_t money_worst_case(const Portero__Secret__Price *price, const Portero__Estimate *estimate)
{
    uint64_t dearest = price->input > price->cache_read ? price->input : price->cache_read;

    if (estimate->cache_minutes > 0 && price->cache_write > dearest)
        dearest = price->cache_write;
    if (estimate->cache_minutes > 5 && price->cache_write_hour > dearest)
        dearest = price->cache_write_hour;
    if (estimate->cache_minutes > 60 && half_day_rate(price) > dearest)
        dearest = half_day_rate(price);
    return cost_of(estimate->input, dearest) + cost_of(estimate->output, price->output);
}
