/* Finding the site policy, for the daemon and for `portero`. Nothing but root chooses where. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

#define SITE_TEXT BUF(MIB)
#define SITE_POLICY_BROKEN "no run starts until root mends the site policy: "

/* Leaves `text` empty if this host has none. Fails for one that is there and cannot be trusted. */
int site_file_read(struct buf *text, struct fault *fault);
