/* The command descends from init, so it has the capsule's namespaces, filters, witness, Landlock
 * domain and cgroup. The process between them leads its terminal's session, and speaks to
 * `portero exec` as a broker does to `portero run`. */
#include "capsule/init/exec.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "capsule/init/command.h"

enum {
    CALLER_FD = 3,
    MAX_MESSAGE = 4096,
};

static pid_t child;

/* A command does not outlive a `portero exec` that was killed. */
static _Noreturn void hang_up(void)
{
    if (child > 0)
        kill(-child, SIGKILL);
    _exit(EXIT_PORTERO);
}

static void tell(Portero__ToCaller *message, const int *fds, size_t count)
{
    if (wire_send(CALLER_FD, &message->base, fds, count) < 0)
        hang_up();
}

static Portero__FromCaller *hear(Portero__FromCaller__BodyCase what)
{
    Portero__FromCaller *said =
        wire_receive(CALLER_FD, &portero__from_caller__descriptor, MAX_MESSAGE, NULL);

    if (!said || said->body_case != what)
        hang_up();
    return said;
}

static _Noreturn void end(int status, const char *error)
{
    Portero__ToCaller message = PORTERO__TO_CALLER__INIT;
    Portero__Ended ended = PORTERO__ENDED__INIT;

    ended.status = status;
    ended.error = (char *)error;
    message.body_case = PORTERO__TO_CALLER__BODY_ENDED;
    message.ended = &ended;
    tell(&message, NULL, 0);
    _exit(0);
}

static void start(Portero__Command command, const Portero__Context *context)
{
    AUTO_MESSAGE Portero__FromCaller *first = hear(PORTERO__FROM_CALLER__BODY_LAUNCH);
    Portero__ToCaller message = PORTERO__TO_CALLER__INIT;
    AUTO_FDS struct wire_fds far_ends = {0};

    command.streams = first->launch->streams;
    if (setsid() < 0 || (child = command_start(&command, context, &far_ends)) < 0)
        end(EXIT_PORTERO, xformat("cannot start the command: %s", strerror(errno)));
    message.body_case = PORTERO__TO_CALLER__BODY_STARTED;
    message.started = "";
    tell(&message, far_ends.fd, far_ends.count);
}

static void reap(void)
{
    Portero__ToCaller message = PORTERO__TO_CALLER__INIT;
    int status;

    if (waitpid(child, &status, WNOHANG | WUNTRACED) != child)
        return;
    if (!WIFSTOPPED(status))
        end(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), "");
    message.body_case = PORTERO__TO_CALLER__BODY_STOPPED;
    tell(&message, NULL, 0);
}

void exec_start(const Portero__Command *command, const Portero__Context *context, int caller)
{
    struct signalfd_siginfo signalled;
    sigset_t all;

    if (fork() != 0)
        return;
    /* Init's socket to the broker must not outlive init here. */
    if (dup2(caller, CALLER_FD) < 0 || close_range(CALLER_FD + 1, ~0U, 0) < 0)
        _exit(EXIT_PORTERO);
    sigfillset(&all);
    struct pollfd watched[] = {{.fd = CALLER_FD, .events = POLLIN},
                               {.fd = signalfd(-1, &all, SFD_CLOEXEC), .events = POLLIN}};
    if (watched[1].fd < 0)
        end(EXIT_PORTERO, "cannot watch signals");
    start(*command, context);
    for (;;) {
        if (poll(watched, COUNT(watched), -1) <= 0)
            continue;
        if (watched[1].revents && read(watched[1].fd, &signalled, sizeof(signalled)) > 0)
            reap();
        if (watched[0].revents) {
            AUTO_MESSAGE Portero__FromCaller *said = hear(PORTERO__FROM_CALLER__BODY_SIGNAL);
            command_signal(child, said->signal);
        }
    }
}
