/* Ties a grant's paths to the file system, with the rights of whoever calls. */
#pragma once

#include "broker/launcher/grant/build.h"

/* Fills in every scope's `real`, jails included, and checks the grant's bounds on those paths.
 * Refuses what is missing, a relative scope that leaves the working directory by a link, and one
 * inside the state folder. */
int grant_resolve(struct grant *grant, struct fault *fault);

/* The same for looking ahead: a missing path is only noted in `missing`, in words. */
int grant_resolve_ahead(struct grant *grant, struct list *missing, struct fault *fault);

/* The same in a made-up place, where every path exists and none is a link. Pure. */
int grant_resolve_as_written(struct grant *grant, struct fault *fault);

/* Refuses a path that the capsule's own mounts would overlap. */
int point_check(const char *path, struct fault *fault);

/* The state folder, the files that the grant was read from, and Portero's own under `prefix`. */
void grant_each_own_path(const struct grant *grant, const char *prefix,
                         void (*guard)(void *context, const char *path, enum guard_kind kind,
                                       const char *rule),
                         void *context);

/* Whether no symbolic link lies on a path, as far as it exists. That is usual, and takes one call
 * to tell, where resolving takes one for each name. */
bool path_is_direct(const char *path);

/* An absolute path without symbolic links, as far as it exists. The caller frees it. */
char *path_resolve(const char *path);

/* As realpath(), which makes a system call for each name even where there is no link. */
char *path_real(const char *path);

/* Every path that the grant and its jails name. The caller frees the array alone. */
struct scope **grant_scopes(struct grant *grant, size_t *count);
