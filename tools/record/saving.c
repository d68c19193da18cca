#include "tools/record/saving.h"

#include <fcntl.h>

int save_output(const struct arguments *arguments, output_writer *write, void *context,
                struct fault *fault)
{
    const char *path = flag_output(arguments);

    if (!path)
        return write(context, stdout, fault);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0600);
    FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

    if (!out) {
        close_fd(&fd);
        return fail_errno(fault, "cannot write %s", path);
    }
    int result = write(context, out, fault);
    if (result < 0 && ferror(out))
        fault_set(fault, fault->code, "cannot write %s", path);
    /* A pipe or a terminal has nothing to sync. */
    if (result == 0 && (fflush(out) != 0 || (fdatasync(fd) < 0 && errno != EINVAL)))
        result = fail_errno(fault, "cannot write %s", path);
    if (fclose(out) != 0 && result == 0)
        result = fail_errno(fault, "cannot write %s", path);
    return result;
}
