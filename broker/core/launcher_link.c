#include "broker/core/launcher_link.h"

#include <sys/socket.h>

enum {
    MAX_ANSWER = 64 * 1024 * 1024,
    MAX_WORKER_NOISE = 64 * 1024
};

static int launcher_tell(struct run *run, Portero__ToLauncher *order, int fd, struct fault *fault)
{
    if (wire_send(run->launcher->socket, &order->base, &fd, fd >= 0) < 0)
        return fail_errno(fault, "the launcher is gone");
    return 0;
}

static Portero__FromLauncher *hear(struct run *run, struct wire_fds *fds, struct fault *fault)
{
    AUTO_MESSAGE Portero__FromLauncher *answer =
        wire_receive(run->launcher->socket, &portero__from_launcher__descriptor, MAX_ANSWER, fds);

    if (answer && !*answer->error)
        return take_pointer(&answer);
    fault_set(fault, 0, "%s", answer ? answer->error : "the launcher is gone");
    return NULL;
}

Portero__FromLauncher *launcher_ask(struct run *run, Portero__ToLauncher *order,
                                    struct wire_fds *fds, struct fault *fault)
{
    return launcher_tell(run, order, -1, fault) < 0 ? NULL : hear(run, fds, fault);
}

int launcher_connect(struct run *run, Portero__ToLauncher *order, struct fault *fault)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    return launcher_tell(run, order, theirs, fault) < 0 ? -1 : take_fd(&ours);
}

/* The launcher holds the other end, so the end of this pipe is the end of the launcher. */
static void on_worker_errors(int pipe, short what UNUSED, void *argument)
{
    static size_t shown;
    struct run *run = argument;
    char text[2048];
    ssize_t length = read(pipe, text, sizeof(text) - 1);

    if (length == 0) {
        event_del(event_base_get_running_event(run->base));
        run_end(run, EXIT_PORTERO, "the launcher was killed, and the capsule with it");
    }
    if (length <= 0 || (shown += (size_t)length) > MAX_WORKER_NOISE)
        return;
    text[text[length - 1] == '\n' ? length - 1 : length] = '\0';
    run_notice(run, "a worker says: %s", text + (starts_with(text, "portero: ") ? 9 : 0));
}

void launcher_begin(struct run *run, int socket, Portero__Setup *setup)
{
    struct fault shown_by_await;

    run->launcher = xcalloc(1, sizeof(*run->launcher));
    run->launcher->socket = socket;
    if (launcher_tell(run, ORDER(setup, SETUP, setup), -1, &shown_by_await) < 0)
        shutdown(socket, SHUT_WR); /* or both would wait for ever */
}

int launcher_await(struct run *run, struct fault *fault)
{
    AUTO_FDS struct wire_fds fds = {0};
    Portero__FromLauncher *answer = hear(run, &fds, fault);

    if (!answer)
        return -1;
    run->launcher->ready = answer->ready;
    run_watch(run, wire_fds_take(&fds, 0), EV_READ | EV_PERSIST, on_worker_errors, run, 0);
    return 0;
}
