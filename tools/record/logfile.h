/* Where a feed's lines go: standard output, or a file that logrotate may move or empty. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

struct logfile {
    const char *path; /* NULL for standard output */
    int fd;           /* -1 until it is opened */
};

/* Opens the file, or whichever file has its name by now. */
int logfile_reopen(struct logfile *file, struct fault *fault);

/* Whether its name now leads to another file, or to none. */
bool logfile_was_moved(const struct logfile *file);

/* Appends the lines, and empties the buffer. */
int logfile_write(const struct logfile *file, struct buf *lines, struct fault *fault);

/* Finds the failures that a file system defers. With `durably`, the lines are then on disk. */
int logfile_check(const struct logfile *file, bool durably, struct fault *fault);
