#include "broker/shared/money.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

const char *money_parse(const char *text, uint64_t *amount)
{
    const char *at = text + (*text == '$');
    uint64_t total = 0;
    size_t digits = 0;

    for (; isdigit((unsigned char)*at) && total <= MONEY_MAX; at++, digits++)
        total = total * 10 + (uint64_t)(*at - '0') * DOLLAR;
    if (*at == '.')
        for (uint64_t unit = DOLLAR / 10; isdigit((unsigned char)*++at) && unit;
             unit /= 10, digits++)
            total += (uint64_t)(*at - '0') * unit;
    *amount = total;
    return digits && total <= MONEY_MAX ? at : NULL;
}

struct money_text money_text(uint64_t amount)
{
    struct money_text out;
    int length = snprintf(out.text, sizeof(out.text), "%" PRIu64 ".%09" PRIu64, amount / DOLLAR,
                          amount % DOLLAR);

    for (int spare = 7; spare > 0 && out.text[length - 1] == '0'; spare--)
        out.text[--length] = '\0';
    return out;
}

const Portero__Secret__Price *money_price(const Portero__Secret *settings, const char *model)
{
    const Portero__Secret__Price *best = NULL;

    for (size_t i = 0; *model && i < settings->n_prices; i++) {
        const Portero__Secret__Price *price = settings->prices[i];
        size_t length = strlen(price->model);
        if (equal(price->model, model))
            return price;
        if (ends_with(price->model, "*") && strncmp(price->model, model, length - 1) == 0 &&
            (!best || length > strlen(best->model)))
            best = price;
    }
    return best;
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
           cost_of(usage->cache_write_hour, price->cache_write_hour);
}

uint64_t money_worst_case(const Portero__Secret__Price *price, const Portero__Estimate *estimate)
{
    uint64_t dearest = price->input > price->cache_read ? price->input : price->cache_read;

    if (estimate->cache_minutes > 0 && price->cache_write > dearest)
        dearest = price->cache_write;
    if (estimate->cache_minutes > 5 && price->cache_write_hour > dearest)
        dearest = price->cache_write_hour;
    return cost_of(estimate->input, dearest) + cost_of(estimate->output, price->output);
}
