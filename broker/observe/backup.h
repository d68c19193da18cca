/* Tells portero-backup which paths are about to change, and holds a call back while it keeps what
 * they were. This is watched, not enforced: without the worker, every call goes on. */
#pragma once

#include "broker/core/core.h"
#include "broker/shared/tracing.h"

/* For each path of a call, and then backup_await(), which may call `done` before it returns.
 * `passed_ns` is 0, or when a call went on that needs_no_backup(). */
void backup_touch(const struct capsule *capsule, const struct resolved *at, TouchKind kind,
                  int64_t passed_ns);
void backup_await(void (*done)(void *context), void *context);
void backup_file(const struct capsule *capsule, const char *path, void (*done)(void *context),
                 void *context); /* both, for a file that the broker opens */

bool backup_finish(void); /* once no call can come; true while the worker still writes */
