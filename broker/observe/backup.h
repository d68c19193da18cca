/* Tells portero-backup which paths are about to change, and holds a call back while it keeps what
 * they were. This is watched, not enforced: without the worker, every call goes on. */
#pragma once

#include "broker/core/core.h"
#include "proto/worker_backup.pb-c.h"

typedef Portero__Touch__Kind TouchKind;
#define TOUCH(name) PORTERO__TOUCH__KIND__##name

/* For each path of a call, and then backup_await(), which may call `done` before it returns. */
void backup_touch(const struct capsule *capsule, const struct resolved *at, TouchKind kind);
void backup_await(void (*done)(void *context), void *context);

/* Both, for a file that the broker itself opens for writing. */
void backup_file(const struct capsule *capsule, const char *path, void (*done)(void *context),
                 void *context);

bool backup_finish(void); /* once no call can come; true while the worker still writes */
