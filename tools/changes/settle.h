/* Bringing a set to rest: completing it once its run has ended, and carrying to its end whatever a
 * killed command began. */
#pragma once

#include "tools/changes/set.h"

#define DISCARD_FILE "discard" /* says that the stage is to be dropped */

/* What only the `portero run` that saw the run end knows. */
struct run_end {
    int git_index; /* the index of the run's folder as it was at the start, or -1 */
};

/* `end` is NULL for any later command. A record that the store does not take stays owed, and is no
 * fault; `owed` then says why, unless it is NULL. */
int settle(struct set *set, const struct run_end *end, struct fault *owed, struct fault *fault);

/* Settles each pending set that nobody holds, and says what goes wrong. */
void settle_abandoned(int changes);

/* Against every other apply and undo of this user, until the returned descriptor is closed. */
int lock_host(int changes, struct fault *fault);
