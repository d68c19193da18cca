/* Standard output that remembers why a write failed. Stdio keeps only a flag, and by the time of
 * the exit errno tells of something else. */
#include "tools/output.h"

#include <fcntl.h>
#include <stdio.h>

#include "proto/io.h"

static bool wrote;
static int failure; /* the errno of the first write that failed */

/* Nothing is written after a failure, so that the output never has a hole in its middle. */
static ssize_t write_output(void *context UNUSED, const char *bytes, size_t length)
{
    wrote = true;
    if (!failure && write_all(STDOUT_FILENO, bytes, length) < 0)
        failure = errno;
    if (failure)
        errno = failure;
    return failure ? 0 : (ssize_t)length;
}

int output_check_close(int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? -1 : close(copy);
}

static void check_at_exit(int status, void *context UNUSED)
{
    if (fflush(stdout) == 0 && wrote && !failure && output_check_close(STDOUT_FILENO) < 0)
        failure = errno;
    if (!failure)
        return;
    complain("cannot write the output: %s", strerror(failure));
    _exit(status ? status : 1);
}

void output_init(void)
{
    /* A closed stream's number must not go to the store or a socket. Its stand-in is read-only, so
     * that a write still fails. */
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
            _exit(EXIT_PORTERO);

    FILE *checked = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_output});
    if (!checked || setvbuf(checked, NULL, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF, BUFSIZ) != 0 ||
        on_exit(check_at_exit, NULL) != 0)
        die("out of memory");
    stdout = checked;
}
