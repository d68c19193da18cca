/* Which changes could make the host run an agent's code, or touch what the grant hides. */
#pragma once

#include "tools/changes/set.h"

/* Sets `guarded` on each change of a sorted list. */
void guarded_mark(const ChangeSource *source, ChangeSet *list);

/* What follows the first ".git" in a path: "" for that name itself, or NULL if there is none. */
const char *path_in_git(const char *path);
