/* The changes that git made to copies of protected paths during a direct run; see
 * broker/launcher/git_held.c. */
#pragma once

#include "broker/shared/changes.h"

/* Adds them, not applied, to the run's other changes, and leaves `list` sorted. */
int held_read(int set_folder, const ChangeSource *source, ChangeSet *list, struct fault *fault);
