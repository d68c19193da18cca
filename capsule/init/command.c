#include "capsule/init/command.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>

struct streams {
    int near[3];
    int terminal;
};

/* Init leads the terminal's session, so that the command's group is not orphaned and can be
 * suspended like any job. */
static int open_terminal(const Portero__Streams *wanted, int *master)
{
    struct termios modes;

    *master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (*master < 0 || unlockpt(*master) < 0)
        return -1;
    AUTO_CLOSE int terminal = ioctl(*master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0 || ioctl(terminal, TIOCSCTTY, 0) < 0)
        return -1;
    if (wanted->termios.len == sizeof(modes))
        tcsetattr(terminal, TCSANOW, memcpy(&modes, wanted->termios.data, sizeof(modes)));
    if (wanted->winsize.len == sizeof(struct winsize))
        ioctl(terminal, TIOCSWINSZ, wanted->winsize.data);
    return take_fd(&terminal);
}

static int open_streams(const Portero__Streams *wanted, struct streams *streams,
                        struct wire_fds *far_ends)
{
    int master = -1;

    for (size_t i = 0; i < 3; i++) {
        int ends[2];
        if (wanted && i < wanted->n_is_terminal && wanted->is_terminal[i]) {
            if (master < 0 && (streams->terminal = open_terminal(wanted, &master)) < 0)
                return -1;
            streams->near[i] = streams->terminal;
        } else if (i == 2 && wanted && wanted->merged) {
            streams->near[i] = streams->near[1];
        } else if (i == 0 && wanted && wanted->two_way
                       ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0
                       : pipe2(ends, O_CLOEXEC) == 0) {
            streams->near[i] = ends[i != 0];
            far_ends->fd[far_ends->count++] = ends[i == 0];
        } else {
            return -1;
        }
    }
    if (master >= 0)
        far_ends->fd[far_ends->count++] = master;
    return 0;
}

static char **terminated(char **items, size_t count)
{
    char **copy = xcalloc(count + 1, sizeof(*copy));
    for (size_t i = 0; i < count; i++)
        copy[i] = items[i];
    return copy;
}

static const char *advice_for_missing(const char *program)
{
    if (program[strcspn(program, "/=")] == '=')
        return ". To set a variable, put `env` before it";
    if (program[strcspn(program, "/ ")] == ' ')
        return ". No shell reads the command; pass each word by itself, or use sh -c";
    return ". If it is on the host, add its folder to the grant's \"runtime\"";
}

static _Noreturn void become_command(const Portero__Command *command,
                                     const Portero__Context *context, const struct streams *streams)
{
    /* Init is one of the capsule's processes too. */
    struct rlimit processes = {context->max_processes + 1, context->max_processes + 1};
    char **argv = terminated(command->argv, command->n_argv);
    sigset_t none;

    for (int fd = 0; fd < 3; fd++)
        if (dup2(streams->near[fd], fd) < 0)
            _exit(EXIT_PORTERO);
    if (setpgid(0, 0) < 0 || (streams->terminal >= 0 && tcsetpgrp(streams->terminal, getpid()) < 0))
        die("cannot give the command its terminal: %s", strerror(errno));
    if (close_range(3, ~0U, 0) < 0)
        die("cannot close descriptors: %s", strerror(errno));
    if (context->max_processes && setrlimit(RLIMIT_NPROC, &processes) < 0)
        die("cannot apply limits.processes: %s", strerror(errno));
    if (chdir(context->cwd) < 0)
        die("cannot enter %s in the capsule: %s", context->cwd, strerror(errno));
    umask(command->umask & 0777);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    environ = terminated(context->environment, context->n_environment);
    execvp(argv[0], argv);
    int cause = errno;
    complain("cannot run %s: %s%s", argv[0], strerror(cause),
             cause == ENOENT ? advice_for_missing(argv[0]) : "");
    _exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

pid_t command_start(const Portero__Command *command, const Portero__Context *context,
                    struct wire_fds *far_ends)
{
    struct streams streams = {.terminal = -1};

    errno = EINVAL;
    if (command->n_argv == 0 || open_streams(command->streams, &streams, far_ends) < 0)
        return -1;
    pid_t child = fork();
    if (child == 0)
        become_command(command, context, &streams);
    if (child > 0)
        setpgid(child, child); /* as the child does, so that a signal cannot come too early */
    /* The terminal stays open, so that it does not hang up while a command has it closed. */
    for (size_t i = 0; i < 3; i++)
        if (streams.near[i] != streams.terminal && (i < 2 || streams.near[2] != streams.near[1]))
            close(streams.near[i]);
    return child;
}

/* What a terminal would send goes to the whole job; the rest to the command alone. */
void command_signal(pid_t command, int number)
{
    bool to_job = number == SIGINT || number == SIGQUIT || number == SIGTSTP || number == SIGCONT ||
                  number == SIGHUP;

    if (command > 0 && (!to_job || kill(-command, number) < 0))
        kill(command, number);
    if (command > 0 && (number == SIGTERM || number == SIGHUP))
        kill(-command, SIGCONT);
}
