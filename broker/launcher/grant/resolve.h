/* Ties a grant's paths to the file system, with the rights of whoever calls. */
#pragma once

#include "broker/launcher/grant/build.h"

/* Fills in every scope's `real`, jails included, and checks the grant's bounds on those paths.
 * Refuses what is missing, a relative scope that leaves the working directory by a link, and one
 * inside the state folder. */
int grant_resolve(struct grant *grant, struct fault *fault);

/* The same for looking ahead: a missing path is only noted in `missing`, in words. */
int grant_resolve_ahead(struct grant *grant, struct list *missing, struct fault *fault);

/* An absolute path without symbolic links, as far as it exists. The caller frees it. */
char *path_resolve(const char *path);

/* Every path that the grant and its jails name. The caller frees the array alone. */
struct scope **grant_scopes(struct grant *grant, size_t *count);
