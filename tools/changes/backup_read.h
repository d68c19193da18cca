/* From the log of a direct run to its change set. */
#pragma once

#include "broker/shared/changes.h"

#define GAP_UNSEEN " may have changed, and cannot be looked at" /* follows the path */

/* Adds each path that the run changed, with what it was at the start and what it is now. With
 * `since_ns`, adds each path that was touched from then on, changed or not, with what it was then;
 * no contents are read. */
int backup_read(int set_folder, const ChangeSource *source, int64_t since_ns, ChangeSet *out,
                struct fault *fault);
