/* A run that the daemon started. Its caller is not trusted, so the launch is only their claim. */
#pragma once

#include "broker/core/run.h"
#include "proto/daemon.pb-c.h"

/* First of all. Returns the caller's launch, or NULL if they left or took too long over it. */
Portero__FromCaller *system_begin(struct run *run, const Portero__Terms *terms, int caller,
                                  size_t max_size);

/* Checks the launch, replaces what is not the caller's to say, sets the state folder, and has
 * the loader put the grant into the launch. */
int system_admit(struct run *run, const Portero__Terms *terms, Portero__Launch *launch,
                 struct fault *fault);

/* Once the launcher is ready. Hides the service's state folder, and sees that a run which is told
 * to end does, whatever the caller has suspended. */
void system_watch(struct run *run);
