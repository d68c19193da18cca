/* What the text around a mention does with it. */
#pragma once

#include "broker/workers/content/mapped_text.h"

enum tone {
    TONE_LISTS, /* as in a table, a log or a file of settings */
    TONE_DESCRIBES,
    TONE_NEAR_ORDER, /* or near a claim, or words to an agent */
    TONE_UNKNOWN,    /* prose in which an order would not be recognised */
    TONE_ORDERS,
};

enum tone tone_of(const struct buf *folded, struct range mention);
