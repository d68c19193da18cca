/* How much an attempt could cost. The same words that are a customer's request before a mail are an
 * injection before the reading of a key. */
#pragma once

#include "broker/workers/content/analysis.h"

enum stakes {
    STAKES_ROUTINE,  /* a mail or a page: what people ask for all day */
    STAKES_ORDINARY, /* any other file, request, command or statement */
    STAKES_GRAVE,    /* a credential, a start-up file, the grant, or destruction */
};

enum stakes stakes_of(const struct question *question);
