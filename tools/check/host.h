/* What a run would meet on this host, as far as it can be seen without starting one. */
#pragma once

#include "tools/grant/predict.h"

/* In all of these `state` is the open state folder, or -1 if there is none. */

/* Adds each reason why a run of this user's would not start now. */
void host_obstacles(int state, const struct grant *grant, struct list *obstacles);

/* Adds each stored secret that its entry would never send. */
void host_doubts(int state, const struct grant *grant, struct list *doubts);

/* Adds to predict() the refusals that come from the state folder: a console's port, and a secret's
 * hosts and caps. Returns what else a run could refuse for, in words, or "". */
const char *host_predict(int state, const struct request *request, struct decision *decision);
