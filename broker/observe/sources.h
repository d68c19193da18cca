/* What a run has read, and which of it led to an attempt. The broker only moves these bytes; the
 * content worker alone looks into them. Attribution explains an attempt and never permits one. */
#pragma once

#include "broker/core/core.h"

/* Snapshots a regular file as it is now. The fd is borrowed, and its offset stays. `path` is
 * absolute. Cheap for a file that was already seen unchanged. */
void sources_add_file(const char *path, int fd);

/* A page, rows, command output or an MCP result. */
void sources_add_bytes(const char *name, const void *bytes, size_t length);

/* Calls `found` exactly once: at once if nothing was read, else from the loop, and with no trigger
 * if the worker fails or takes more than 10 seconds. */
void sources_attribute(const struct request *request, triggers_found *found, void *context);
