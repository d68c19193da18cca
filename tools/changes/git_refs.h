/* Whether a repository's objects may be needed by something that a plan knows nothing of. */
#pragma once

#include "tools/changes/set.h"

/* The git folder that a path is an object of, or NULL. */
char *git_folder_of_object(const char *path);

/* Whether a ref, a reflog or an index there has changed after `since_ns`, other than those for
 * which `is_planned` is true. What cannot be read counts as changed. */
bool git_refs_changed(const char *git_folder, int64_t since_ns,
                      bool (*is_planned)(const void *context, const char *path),
                      const void *context);
