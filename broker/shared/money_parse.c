/* Reading an amount that a person wrote. Pure. */
#include "broker/shared/money_parse.h"

#include <ctype.h>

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
