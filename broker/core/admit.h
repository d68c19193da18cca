/* How a run gets its grant. */
#pragma once

#include "broker/core/run.h"

int admit(struct run *run, struct fault *fault);

/* Gives the launcher the grant. Once it is ready, admit_complete() sets run->grant. */
void admit_set_up(struct run *run, int launcher);
int admit_complete(struct run *run, struct fault *fault);
