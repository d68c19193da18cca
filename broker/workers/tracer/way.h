/* Whether a path means what it spells: the capsule's own mounts lead to its folder, with no link on
 * the way. The answer is remembered for each caller. */
#pragma once

#include "broker/workers/tracer/notification.h"

bool way_is_plain(int root, struct notification *seen, const char *path);
struct way *way_of(const struct notification *seen); /* what was found for its `to` */

/* The caller's working folder, if that is known without asking; or NULL. */
const char *way_known_start(struct caller *caller);

/* A link or a rename may change the way to any folder, and does so only after it is answered. So
 * nothing is remembered until its thread calls again. */
void way_begin_naming(pid_t pid);
void way_note_call(pid_t pid);
