/* The broker's side of portero-tracer, which looks into the capsules' processes. A program under
 * Landlock cannot do that. What it says may be recorded or refused on, but never grants. */
#pragma once

#include "broker/core/core.h"
#include "broker/shared/tracing.h"
#include "proto/worker_tracer.pb-c.h"

typedef Portero__WatchedCall WatchedCall;

/* First of all, while the broker can still choose ids; then once the grant is known. */
void tracer_start(void);
void tracer_set_up(const struct run *run, Portero__Grant *grant);

/* The descriptors are borrowed. Each call that is not ignored then comes to flood_add() or
 * witness_see(), which borrow it: those that have passed before any that is held. */
void tracer_watch(uint32_t number, const struct grant *grant, int listener, int root);
void witness_see(const WatchedCall *call);

/* Delivers the calls that have passed, and lets no more pass until the loop's next turn. */
void tracer_catch_up(void);

void tracer_identify(pid_t pid, void (*done)(void *context, char *exe), void *context);
