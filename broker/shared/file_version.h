/* Tells whether a path still leads to the file that it led to, and with the same content. */
#pragma once

#include <sys/stat.h>

#include "proto/base.h"

/* No program can set a ctime. */
struct file_version {
    uint64_t inode;
    int64_t size, changed_ns;
};

/* One of a flood of reads, as the broker tells portero-sources: first with its path, which follows
 * and ends with a NUL; then, with none, to say that it is on record. */
struct late_read {
    uint64_t number, path_size;
    uint64_t ticket;
    int64_t time_ns;
    struct file_version version;
    uint64_t seq, is_repeat;
};

static inline struct file_version file_version_of(const struct stat *status)
{
    return (struct file_version){status->st_ino, status->st_size, TIME_NS(status->st_ctim)};
}
