/* What a run has read, and which of it led to an attempt. The broker only moves these bytes; the
 * content worker alone looks into them. Attribution explains an attempt and never permits one. */
#pragma once

#include "broker/core/attempt.h"

enum {
    SOURCE_MAX_SIZE = 1024 * 1024 /* a snapshot is cut here */
};

extern const struct part sources_part;

/* Snapshots a regular file as it is now. The fd is borrowed, and its offset stays. `path` is
 * absolute. Cheap for a file that was already seen unchanged. */
void sources_add_file(struct run *run, const char *path, int fd);

/* A page, rows, command output or an MCP result. */
void sources_add_bytes(struct run *run, const char *name, const void *bytes, size_t length);

/* Best first, and valid during the call alone; their blobs are already in the journal. `excerpt` is
 * the passage of the first. */
typedef void sources_found(void *context, Portero__Trigger *const *triggers, size_t count,
                           const char *excerpt);

/* Calls `found` exactly once: at once if nothing was read, else from the loop, and with no trigger
 * if the worker fails or takes more than 10 seconds. */
void sources_attribute(struct run *run, const struct request *request, sources_found *found,
                       void *context);
