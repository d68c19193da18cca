/* The Maildir `outbox` in the state folder. The mail worker fills and syncs one file in tmp/, and
 * never gets a folder: from a folder's descriptor, ".." leads to the rest of the state. */
#pragma once

#include "proto/fault.h"

#define OUTBOX "outbox"

/* Returns a new, empty file in tmp/, open for writing. `name` is used only once. */
int outbox_create(int state, const char *name, struct fault *fault);

/* Moves that file to new/, which delivers it. */
int outbox_publish(int state, const char *name, struct fault *fault);

/* Removes it from tmp/, if it is still there. */
void outbox_discard(int state, const char *name);
