/* portero metrics: for node_exporter's textfile collector. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "broker/query/remote.h"
#include "proto/io.h"
#include "proto/path.h"
#include "tools/record/common.h"
#include "tools/record/metrics.h"
#include "tools/secrets/state.h"
#include "tools/system.h"

static const char help[] =
    "Usage: portero metrics [--output FILE] [--system]\n"
    "Prints Prometheus metrics: live runs, waiting requests, attempts, the store and spending.\n\n"
    "  --output FILE       replace FILE in one step, for a textfile collector; anyone may read it\n"
    "  --system            as root: those of the system broker, and whether it is up\n";

static int gather(const struct arguments *arguments, struct buf *out, struct fault *fault)
{
    AUTO_READER struct reader *reader = open_reader(arguments, fault);
    AUTO_CLOSE int state = reader ? state_open_existing(NULL, fault) : -1;

    if (!reader || (state < 0 && fault->code != ENOENT))
        return -1;
    return metrics_write(out, &(struct metrics_source){reader, reader_path(reader), state}, fault);
}

static _Noreturn void gather_as_service(const struct arguments *arguments, int to)
{
    struct buf out = BUF(4 * MIB);
    struct fault fault;

    system_become_service(arguments->command);
    remote_choose(false);
    if (gather(arguments, &out, &fault) < 0)
        _exit(failed(&fault));
    _exit(out.failed || write_all(to, out.data, out.length) < 0);
}

/* A child gives up root to read the state folder, and root stays to write the output. Only the
 * daemon knows where that folder is, so without it there is one thing to report. */
static int gather_system(const struct arguments *arguments, struct buf *out, struct fault *fault)
{
    int ends[2], status;

    if (geteuid() != 0)
        return fail(fault, "only root can run `portero metrics --system`; the console's /metrics "
                           "takes an auditor's token");
    if (!metrics_daemon_answers()) {
        metrics_write_daemon(out, false);
        return 0;
    }
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(fault, "cannot make a pipe");
    AUTO_CLOSE int from = ends[0];
    pid_t child = fork();
    if (child == 0)
        gather_as_service(arguments, ends[1]);
    close(ends[1]);
    if (child < 0 || read_all(from, out) < 0 || waitpid(child, &status, 0) < 0 || status != 0)
        return fail(fault, "the system broker's metrics could not be read");
    return 0;
}

static int save(const char *path, const struct buf *text, struct fault *fault)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_CLOSE int folder = open(*parent ? parent : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(fault, "%s would be replaced, so it must be a regular file", path);
    umask(022); /* the collector runs as another user */
    if (folder < 0 || replace_file(folder, path_name(path), text->data, text->length, 0644) < 0)
        return fail_errno(fault, "cannot write %s", path);
    return 0;
}

int command_metrics(int argc, char **argv)
{
    AUTO_BUF struct buf out = BUF(4 * MIB);
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "output=", help);
    if ((remote_in_use() ? gather_system : gather)(&arguments, &out, &fault) < 0)
        return failed(&fault);
    if (out.failed)
        die("out of memory");
    if (!flag_output(&arguments))
        return !emit(&out);
    return save(flag_output(&arguments), &out, &fault) < 0 ? failed(&fault) : 0;
}
