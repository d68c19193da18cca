/* Why a query may not show what was meant. */
#pragma once

#include "broker/query/reader.h"

/* Writes to stderr alone. It asks the store only if the query found nothing, and then only what an
 * index answers. `target` is --target as it was typed. */
void hints_give(struct reader *reader, const struct query *query, const char *target, bool found);
