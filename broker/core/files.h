/* Paths as a capsule sees them. The broker never opens a scope by its host path: only through the
 * masked trees that the launcher hands it, and never through a link. */
#pragma once

#include <sys/stat.h>

#include "broker/core/capsule.h"

struct resolved {
    char *path; /* clean, and without links as far as it exists */
    int fd;     /* O_PATH; -1 if it does not exist or cannot be reached */
    int error;  /* why not */
    struct stat status;
};

enum {
    VIEW_BY_MOUNT = 1,  /* only what the capsule's own programs see */
    VIEW_NO_FOLLOW = 2, /* a link at the end stays */
};

void view_resolve(const struct capsule *capsule, const char *absolute, unsigned how,
                  struct resolved *resolved);
void resolved_free(struct resolved *resolved);
#define AUTO_RESOLVED __attribute__((cleanup(resolved_free)))

/* The deepest scope, runtime folder or added path that holds a resolved path, or NULL. */
const char *view_root_of(const struct capsule *capsule, const char *path);

/* Opens a resolved path, on a read-only mount unless `flags` write. With O_CREAT, missing folders
 * are made. Only files and folders can be opened. */
int view_open(const struct capsule *capsule, const char *path, int flags, struct fault *fault);

/* A listable folder. Its ".." ends at the scope's root, or with `exactly` at the folder itself. */
int view_open_folder(const struct capsule *capsule, const char *path, bool writable, bool exactly,
                     struct fault *fault);

/* The kernel names a file in a handed-out tree from that tree's root. This finds the host path of
 * such a name, given the file's identity; NULL if it is in none of them. */
char *view_locate_handed_out(struct run *run, const char *name, const struct stat *identity);

/* An O_PATH descriptor's file, opened anew. */
int view_reopen(struct run *run, int fd, int flags);
