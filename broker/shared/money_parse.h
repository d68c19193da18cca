/* Reading an amount that a person wrote. */
#pragma once

#include "broker/shared/money.h"

/* "5", "0.25" or "$1.50", up to the first character that is no part of it. NULL if there is none.
 */
const char *money_parse(const char *text, uint64_t *amount);
