/* What a run has read, and which of it led to an attempt. The broker only passes bytes and
 * descriptors on to portero-sources. Attribution explains an attempt and never permits one. */
#pragma once

#include "broker/core/core.h"

/* The regular file that an attempt reads, before or after it is recorded. Takes the fd, which is -1
 * if the file could not be opened, and leaves its offset alone. */
void sources_add_file(const struct attempt *attempt, int fd);

/* Each a struct late_read. Their files are opened later, in `agent`, which is NULL if they only say
 * what is on record. A ticket is for an allowed path: the worker can have no other opened. */
void sources_add_late(struct capsule *agent, const struct buf *reads);
uint64_t sources_ticket(const char *path);

/* A page, rows, command output or an MCP result. `attempt` and `media_type` may be NULL. */
void sources_add_bytes(const struct attempt *attempt, const char *name, const char *media_type,
                       const void *bytes, size_t length);
void sources_add_input(const Portero__Input *input); /* of the agent's stdin */
void sources_add_part(const Portero__NewPart *part); /* of a conversation with a model */

/* It is on record, or was counted under an earlier record. Its causes follow as notes. */
void sources_note_attempt(const struct attempt *attempt, bool is_repeat);

/* Calls `found` exactly once: at once if nothing was read, else from the loop, and with no trigger
 * if the worker fails or takes more than 12 seconds. */
void sources_attribute(const struct attempt *attempt, triggers_found *found, void *context);

/* Grows with each request to a model, after which the same attempt may have another cause. */
uint64_t sources_epoch(void);
