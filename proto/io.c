#include "proto/io.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

/* After a failed call: true if it is worth repeating, having waited for the fd where needed. */
static bool try_again(int fd, short events)
{
    if (errno == EAGAIN)
        return poll(&(struct pollfd){.fd = fd, .events = events}, 1, -1) >= 0 || errno == EINTR;
    return errno == EINTR;
}

int write_all(int fd, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t written = write(fd, (const uint8_t *)bytes + done, count - done);
        if (written >= 0)
            done += (size_t)written;
        else if (!try_again(fd, POLLOUT))
            return -1;
    }
    return 0;
}

int read_all(int fd, struct buf *out)
{
    uint8_t chunk[16 * 1024];
    ssize_t got;

    while ((got = read(fd, chunk, sizeof(chunk))) != 0) {
        if (got < 0 && !try_again(fd, POLLIN))
            break;
        if (got > 0 && !buf_add(out, chunk, (size_t)got)) {
            errno = EFBIG;
            break;
        }
    }
    explicit_bzero(chunk, sizeof(chunk));
    return got == 0 ? 0 : -1;
}

int read_file(int folder, const char *path, struct buf *out)
{
    AUTO_CLOSE int fd = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
        return -1;
    }
    return read_all(fd, out);
}

int replace_file(int folder, const char *name, const void *bytes, size_t count, mode_t mode)
{
    char draft[320];
    snprintf(draft, sizeof(draft), ".%.200s.%d.%llx", name, getpid(),
             (unsigned long long)clock_wall_ns());
    AUTO_CLOSE int parent = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd =
        parent < 0 ? -1 : openat(parent, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

    if (fd < 0)
        return -1;
    if (write_all(fd, bytes, count) < 0 || fsync(fd) < 0 ||
        renameat(parent, draft, parent, name) < 0) {
        int cause = errno;
        unlinkat(parent, draft, 0);
        errno = cause;
        return -1;
    }
    return fsync(parent);
}

int open_resolved(int folder, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    struct open_how how = {
        .flags = (uint64_t)(flags | O_CLOEXEC),
        .mode = flags & O_CREAT ? mode : 0,
        .resolve = resolve,
    };
    return (int)syscall(SYS_openat2, folder, *path ? path : ".", &how, sizeof(how));
}

int set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : flags & O_NONBLOCK ? 0 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

bool mount_is_root(int at)
{
    struct statx status;
    return statx(at, "", AT_EMPTY_PATH, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

bool mount_is_read_only(int at)
{
    struct statvfs status;
    return fstatvfs(at, &status) < 0 || status.f_flag & ST_RDONLY;
}
