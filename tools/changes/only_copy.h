/* Keeps `undo` from destroying what is left of a file whose contents were not kept. */
#pragma once

#include "broker/shared/changes.h"
#include "tools/changes/backup_log.h"

#define NOT_KEPT_IGNORED "git ignores it"

/* Gives an obstacle to the `before` of each change that may hold such a file now. */
void only_copies_mark(const struct backup_log *log, ChangeSet *list);
