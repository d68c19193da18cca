/* Every write appends, so a file that copytruncate has emptied is written from its start. */
#include "tools/record/logfile.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "proto/path.h"
#include "tools/output.h"

static int cannot_write(const struct logfile *file, struct fault *fault)
{
    return fail_errno(fault, "cannot write %s", file->path ? file->path : "the events");
}

/* A crash or a full disk leaves half a line, which would spoil the next. A file that may only be
 * written cannot be asked. */
static int end_last_line(const struct logfile *file, off_t size)
{
    AUTO_CLOSE int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    char last;

    return fd >= 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n'
               ? write_all(file->fd, "\n", 1)
               : 0;
}

/* A new file's name must be on disk before a cursor relies on its content. */
static int sync_name(const struct logfile *file)
{
    AUTO_FREE char *real = realpath(file->path, NULL);
    AUTO_FREE char *parent = real ? path_parent(real) : NULL;
    AUTO_CLOSE int folder = parent ? open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    return folder < 0 ? syncfs(file->fd) : fsync(folder);
}

int logfile_reopen(struct logfile *file, struct fault *fault)
{
    struct stat status;

    if (!file->path) {
        file->fd = STDOUT_FILENO;
        return 0;
    }
    AUTO_CLOSE UNUSED int old = file->fd; /* a FIFO's reader must see no end in between */
    file->fd = open(file->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0600);
    if (file->fd < 0 || fstat(file->fd, &status) < 0 ||
        (S_ISREG(status.st_mode) &&
         (status.st_size ? end_last_line(file, status.st_size) : sync_name(file)) < 0))
        return cannot_write(file, fault);
    return 0;
}

bool logfile_was_moved(const struct logfile *file)
{
    struct stat named, held;

    return file->path && (stat(file->path, &named) < 0 || fstat(file->fd, &held) < 0 ||
                          named.st_dev != held.st_dev || named.st_ino != held.st_ino);
}

int logfile_write(const struct logfile *file, struct buf *lines, struct fault *fault)
{
    if (lines->failed)
        die("out of memory");
    if (write_all(file->fd, lines->data, lines->length) < 0)
        return cannot_write(file, fault);
    buf_truncate(lines, 0);
    return 0;
}

int logfile_check(const struct logfile *file, bool durably, struct fault *fault)
{
    /* A pipe or a terminal has nothing to sync. */
    if ((durably && fdatasync(file->fd) < 0 && errno != EINVAL) || output_check_close(file->fd) < 0)
        return cannot_write(file, fault);
    return 0;
}
