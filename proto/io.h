/* Whole reads and writes. Each returns 0, or -1 with errno set. */
#pragma once

#include <sys/types.h>

#include "proto/buf.h"

int write_all(int fd, const void *bytes, size_t count);

/* Reads to the end. EFBIG if there is more than the buffer's limit. */
int read_all(int fd, struct buf *out);

/* The same for a regular file; anything else, such as a FIFO that would block, is EINVAL. */
int read_file(int folder, const char *path, struct buf *out);

/* Puts a complete, synced file in the place of `name`, or changes nothing. */
int replace_file(int folder, const char *name, const void *bytes, size_t count, mode_t mode);

/* openat2(), always close-on-exec. `resolve` takes RESOLVE_* flags. Returns the fd. */
int open_resolved(int folder, const char *path, int flags, mode_t mode, uint64_t resolve);

__attribute__((warn_unused_result)) int set_nonblocking(int fd);

/* Of the mount that an open file lies on. */
bool mount_is_root(int at);
bool mount_is_read_only(int at);
