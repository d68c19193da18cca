/* What backing up and restoring share. A backup is a state folder of Portero's own plain files, so
 * every command that takes --store reads one. docs/operations.md lists them. */
#pragma once

#include "broker/query/verify.h"
#include "tools/record/common.h"

#define SUMS_FILE "SHA256SUMS" /* written last, so a backup without it was not finished */
#define CHECKPOINT_FILE "checkpoint"
#define MADE_FILE "made"

/* The plain files of a folder of `top`, as paths from `top`, sorted. A missing folder has none. */
int copy_list(int top, const char *folder, struct list *paths, struct fault *fault);

/* Those that a backup holds beside the store's data, in the order in which they must be read. */
int copy_list_all(int top, struct list *paths, struct fault *fault);

/* The first makes a file of mode 0600 with its folders, the second syncs those, the third does
 * both. */
int copy_create(int top, const char *path, struct fault *fault);
int copy_finish(int top, const char *path, int fd, struct fault *fault);
int copy_write(int top, const char *path, const struct buf *content, struct fault *fault);

/* Adds a line to `sums`, as sha256sum does, unless that is NULL. With -1 for `to` it only reads. */
int copy_file(int from, int to, const char *path, struct buf *sums, struct fault *fault);

/* Verifies the store in a folder that nobody else writes, and that the key beside it is its own. */
int copy_verify(int folder, const char *path, struct verification *found, struct fault *fault);
