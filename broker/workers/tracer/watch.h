/* Answering one capsule's notifications. */
#pragma once

#include "broker/workers/tracer/triage.h"

struct watch {
    struct traced traced;
    uint32_t number;
    int listener;
    _Atomic pid_t latest;
    _Atomic unsigned calls, turns, side_by_side_at;
};

/* Waits for one notification, and deals with it. False if none came. */
bool watch_serve(struct watch *watch);

/* The agent's capsule gets threads of its own, which wait in the kernel's call and need no poll().
 * They are made before the lockdown, and serve `watch` for the rest of the run. */
void threads_start(void);
void threads_serve(struct watch *watch);
