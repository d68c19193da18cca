/* What the tracer tells the broker. A broker that does not listen holds it up, and so the capsules.
 */
#pragma once

#include "broker/shared/tracing.h"
#include "broker/workers/tracer/notification.h"
#include "proto/worker_tracer.pb-c.h"

enum {
    BROKER_FD = 3
};

/* Before the call is answered, so that nothing which follows can overtake it. False if there is no
 * room, or the leeway is no longer what it was at triage, or it would change a file while the
 * broker has yet to open those that were read. */
bool report_passed(uint32_t watch, const struct notification *seen, enum leeway leeway);

void report_held(uint32_t watch, const struct notification *seen);
void report_identity(pid_t pid);

/* It connects to the broker, which is about to ask which program it is. */
void report_caller(const struct notification *seen);
