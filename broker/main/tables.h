/* The broker's two tables: its tools, and its parts. */
#pragma once

#include "broker/core/call.h"

/* Never NULL: what cannot be called is a tool that is always refused. */
const struct handler *tool_of(enum tool_id id);

/* Ends with NULL. */
extern const struct part *const parts[];
extern const struct part operator_part;
