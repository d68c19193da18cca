/* Finding set-id files and files with capabilities. A write through mmap keeps both, so under root,
 * where the capsule owns root's files through an idmap, they must be read-only. It takes a stat of
 * every file, which costs twice the walk. */
#pragma once

#include "proto/base.h"

/* Until candidates_check() returns, the caller must stay in its mount namespace. */
struct candidates *candidates_new(void);

/* `name` is the last part of `path`. */
void candidates_add(struct candidates *candidates, const char *path, const char *name);

/* Adds the paths of those that are privileged, or cannot be examined, and frees the candidates. */
void candidates_check(struct candidates *candidates, struct list *privileged);
