/* Whether the system broker can serve. Its greeting shows that the daemon accepts callers, that a
 * session starts, and that the store opens. */
#pragma once

#include "proto/daemon.pb-c.h"
#include "proto/fault.h"

/* Set for a command that works in the system broker's state folder, wherever that is. */
#define SYSTEM_STORE_VARIABLE "PORTERO_SYSTEM_STORE"

enum {
    HEALTH_PATIENCE_S = 5,
    MAX_GREETING = 64 * 1024,
};

enum health {
    HEALTH_OK,
    HEALTH_DOWN,     /* nothing listens */
    HEALTH_SILENT,   /* it did not greet in time */
    HEALTH_REFUSING, /* it said why it cannot serve */
    HEALTH_FULL,     /* the store is at its cap, so runs are refused */
};

const char *health_name(enum health health);

/* For an event loop: a socket on which the greeting will come, or -1; and what a greeting, or NULL
 * for none, means. Neither waits. */
int health_dial(struct fault *fault);
enum health health_judge(const Portero__QueryReply *greeting, struct fault *fault);

/* Both together. The fault is filled in unless all is well. */
enum health health_check(int64_t patience_ms, struct fault *fault);
