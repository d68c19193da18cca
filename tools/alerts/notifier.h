/* The loop of `portero alerts`. It follows the store and the live runs from outside, so no run ever
 * waits for it. */
#pragma once

#include "tools/alerts/refusals.h"
#include "tools/alerts/waiting.h"

struct notifier {
    struct waiting *waiting;   /* NULL if not wanted */
    struct refusals *refusals; /* the same */
    const char *cursor_path;   /* for the refusals */
    const char *greeting;      /* said once nothing that follows can be missed */
};

/* Until SIGTERM, SIGINT or SIGHUP. */
int notifier_run(const struct notifier *notifier, const struct arguments *arguments,
                 struct fault *fault);
