/* What a valid grant says that its author may not have meant. Pure. */
#pragma once

#include "broker/policy/grant.h"

/* Adds one sentence for each doubt, with the likely fix. */
void grant_doubts(const struct grant *grant, struct list *doubts);
