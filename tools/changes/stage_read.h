/* Reads what a staged run wrote into a change set. */
#pragma once

#include "broker/shared/changes.h"

/* Adds a change for each path where the stage differs from the host, with the contents of both.
 * The caller holds the set's lock, and no run is in the stage. */
int stage_read(int set_folder, const ChangeSource *source, const ChangeSet *earlier, ChangeSet *out,
               struct fault *fault);
