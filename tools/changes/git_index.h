/* Comparing two git index files by what they stage. `git status` rewrites the index only to refresh
 * its cached file times, and that is no change of anyone's. Pure; the bytes may be an agent's. */
#pragma once

#include "proto/buf.h"

/* False also if either is malformed, or needs an extension to be understood. */
bool git_index_same(const struct buf *a, const struct buf *b);
