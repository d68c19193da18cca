/* Git must write its settings, and tracked files that are guarded. Such a call is held, and the
 * launcher is asked to do it in a way that cannot harm the host. The witness grants nothing by
 * that: the launcher checks for itself, and it is as safe whichever program poses as git. */
#pragma once

#include "broker/observe/witness/judge.h"

/* Returns true if it holds the call. One that the launcher declines is then judged anew. */
bool git_call_hold(const struct sighting *sighting, const struct resolved *at, bool forbidden);

void git_call_started(struct capsule *capsule); /* the summary then names what git lacks */

/* From witness.c; takes the call. It returns `fd`, or if that is -1 is answered with `error`. */
void witness_complete(struct notification *call, int fd, int error);
