/* How a run gets its grant, and completes it with what the launcher finds on the host. */
#pragma once

#include "broker/core/run.h"

int admit(struct run *run, struct fault *fault);

/* Gives the launcher the grant. Once it is ready, admit_complete() takes its findings. */
void admit_set_up(struct run *run, int launcher);
int admit_complete(struct run *run, struct fault *fault);
