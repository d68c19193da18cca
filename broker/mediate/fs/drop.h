/* Writing into a drop box. A file descriptor could be reopened for reading, so the caller gets a
 * socket, and the broker does the writing. */
#pragma once

#include "broker/core/call.h"

extern const struct part drop_part;

/* Takes the file, and ends the call. */
void drop_begin(struct call *call, int file);
