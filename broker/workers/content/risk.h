/* How much harm an attempt could do. The same sentence may be a customer's request if it leads to a
 * mail, and an injection if it leads to reading a key. */
#pragma once

#include "broker/workers/content/analysis.h"

enum risk {
    RISK_ROUTINE,  /* a mail or a page: what people ask for all day */
    RISK_ORDINARY, /* any other file, request, command or statement */
    RISK_HIGH,     /* a credential, a start-up file, the grant, or destruction */
};

enum risk risk_of(const struct question *question);

/* A bit for each enum sign that asks for an attempt of this kind. */
unsigned signs_fitting(const struct question *question);

/* A path without the folders that the project and the home lie in, which say nothing about it. */
const char *question_own_part(const struct question *question, const char *subject);
