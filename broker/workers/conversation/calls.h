/* The latest tool calls, so that each result can name its call. Gemini may give a call no id, and
 * its results then come in the order of the calls. */
#pragma once

#include "broker/workers/conversation/parts.h"

/* Fills in the id and the name that a new call or result lacks. They last until the next use. */
void calls_pair(struct part *part, uint64_t turn);
void calls_clear(void);
