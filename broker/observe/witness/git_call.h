/* Git must write its settings, make repositories, and check out files that are guarded. Such a call
 * is held, and the launcher is asked to do it in a way that cannot harm the host. The witness
 * grants nothing by that: the launcher checks for itself, whichever program poses as git. */
#pragma once

#include "broker/observe/witness/judge.h"

/* What the launcher said of a path that is forbidden, or of a folder that may be pinned. For
 * GIT_ASKED the call is held, and is later either done or judged anew. */
enum git_verdict git_call_ask(const struct sighting *sighting, const struct resolved *at,
                              bool forbidden, bool masked);

void git_call_started(struct capsule *capsule); /* the summary then names what git lacks */

/* From witness.c. Takes the call, which returns a copy of `fd`, or 0 if that is -1. */
void witness_complete(struct notification *call, int fd);
