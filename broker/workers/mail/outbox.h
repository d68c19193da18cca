/* The Maildir `outbox` in the state folder. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

#define OUTBOX "outbox"

/* The message appears in new/ whole and synced, or not at all. `name` is used only once. */
int outbox_deliver(int state, const char *name, const struct buf *message, struct fault *fault);
