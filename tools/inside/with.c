/* `portero with`: runs a command with one granted descriptor as fd 3. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "tools/commands.h"
#include "tools/inside/inside.h"

enum {
    GRANTED_FD = 3
};

static const char usage[] =
    "Usage: portero with TOOL [--append] ARGUMENT... -- COMMAND...\n"
    "Runs COMMAND, inside a capsule, with what the broker hands out as descriptor 3.\n"
    "\n"
    "  fs.read PATH                     the file or folder, read-only\n"
    "  fs.write [--append] PATH         the file or folder, for writing\n"
    "  web.get URL                      a socket to the proxy, which speaks plain HTTP/1.1\n"
    "  web.request METHOD URL           the same\n"
    "  net.connect HOST:PORT|unix:PATH  a socket relayed to the target\n"
    "\n"
    "Example: portero with fs.read tickets -- ls /dev/fd/3/\n"
    "Exits as COMMAND does, or with 77 if the call is refused.\n";

static int become(char **words, int fd)
{
    if (fd == GRANTED_FD ? fcntl(fd, F_SETFD, 0) < 0 : dup2(fd, GRANTED_FD) < 0)
        die("cannot pass the descriptor: %s", strerror(errno));
    execvp(words[0], words);
    int cause = errno;
    complain("cannot run %s: %s", words[0], strerror(cause));
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

/* A drop box only says at the end whether it kept the bytes, so someone must stay to hear it. */
static int supervise_drop(portero_call *call, char **words, int socket)
{
    int status;

    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0)
        _exit(become(words, socket));
    if (child < 0 || waitpid(child, &status, 0) < 0)
        die("cannot run %s: %s", words[0], strerror(errno));
    status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    if (client_close_drop(call, socket) < 0)
        return inside_report(call, PORTERO_FAILED);
    return status;
}

int command_with(int argc, char **argv)
{
    int dashes = 2;

    if (inside_wants_help(argc, argv)) {
        fputs(usage, stdout);
        return 0;
    }
    while (dashes < argc && !equal(argv[dashes], "--"))
        dashes++;
    if (dashes + 1 >= argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    argv[dashes] = NULL;

    bool append = dashes > 2 && equal(argv[1], "fs.write") && equal(argv[2], "--append");
    AUTO_CALL portero_call *call = inside_call_new(argv[1], argv + 2 + append);
    portero_call_set_append(call, append);

    int fd = portero_call_open(call);
    if (fd < 0)
        return inside_report(call, fd);
    if (call->handle == PORTERO__REPLY__HANDLE__DROP)
        return supervise_drop(call, argv + dashes + 1, fd);
    return become(argv + dashes + 1, fd);
}
