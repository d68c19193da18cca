#pragma once

#include "broker/query/live.h"

/* On a terminal: shows each question as it comes and takes the answer, until the person quits.
 * Returns the exit status. */
int prompt_for_answers(const struct operator_client *client);
