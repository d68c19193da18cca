/* Looking at the host. Every path is absolute, and is resolved without following any link. */
#pragma once

#include "tools/changes/set.h"

/* The folder that holds `path`, as O_PATH, and the last component in *name; or -1 with errno set.
 */
int host_parent(const char *path, const char **name);

/* Whether an errno says that no folder leads to a path. */
bool host_is_missing(int error);

/* What is at `path`. A file is hashed only if that is needed to tell it from `a` or `b`, either of
 * which may be NULL. Returns NULL with errno set. */
FileState *host_look(const char *path, const FileState *a, const FileState *b);

/* Adds the names in the folder at `path`. Returns 0, or -1 with errno set. */
int host_list(const char *path, struct list *names);

/* Opens a regular file for reading, and nothing else. Returns -1 with errno set. */
int host_open_file(const char *path);

/* lstat(). Returns 0, or -1 with errno set. */
struct stat;
int host_status(const char *path, struct stat *status);
