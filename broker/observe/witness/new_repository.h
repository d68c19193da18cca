/* `git init`, `git clone` and `cargo new` must make names that built-in rules guard. The witness
 * allows that in a repository of this run's own making, short of hooks and of settings that run
 * programs. The closing summary names what was made. */
#pragma once

#include "broker/observe/witness/judge.h"

/* For a guarded, resolved path that a program is about to use. If this opens sighting->draft->file,
 * its `true` is provisional: the call must wait for a check of that file, and be judged again. */
bool new_repository_allows(const struct sighting *sighting, const char *path);
