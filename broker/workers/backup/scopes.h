/* The writable scopes, as read-only trees with their masks. No link is followed in them. */
#pragma once

#include <sys/stat.h>

#include "proto/base.h"
#include "proto/worker_backup.pb-c.h"

struct tree {
    char *path;
    int root;
    uint32_t uid, gid; /* on the host, of what appears here as this process's own */
};

void scopes_add(const Portero__BackupSetup *setup, int root); /* takes `root` */
const struct tree *scopes_find(const char *path);             /* the deepest, or NULL */

/* The folder that holds a path, as O_PATH, and its name there; for a scope itself, its root and "".
 * Returns -1 with errno set. */
int scopes_open_parent(const char *path, const char **name);

/* Adds the paths of all that lies below a folder, parents first. Folders that cannot be listed go
 * into `unlisted` too. */
void scopes_list(const char *folder, struct list *paths, struct list *unlisted);

/* Adds every path in the scopes of a file that has several. The scopes are searched only once, so
 * this misses names that were given since. */
void scopes_find_names(const struct stat *file, struct list *paths);

bool scopes_stat(const char *path, struct stat *status);
