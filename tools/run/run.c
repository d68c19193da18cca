/* `portero run`: starts a broker and its launcher, and stands in for the command towards the
 * caller's shell. Both are in sessions of their own, so suspending this job never stops a broker
 * while it holds the store; and both end when this process does. With --system the daemon starts
 * them, and the rest is the same. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/daemon/link.h"
#include "proto/io.h"
#include "proto/places.h"
#include "proto/spawn.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/run/options.h"
#include "tools/run/relay.h"

enum {
    MAX_MESSAGE = 32 * 1024 * 1024
};

static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH};

struct front {
    struct run_options options;
    struct relay relay;
    int broker;
    char *run;
    bool told_to_suspend;
};

static void start_role(const char *role, const char *argument, int first, int second)
{
    AUTO_FREE char *path = place_role(role);
    bool is_vault = argument != NULL; /* which may need the terminal, to ask for a passphrase */

    if (access(path, X_OK) < 0)
        die("Portero's installation lacks %s", path);
    if (spawn(&(struct spawn){.path = path,
                              .argv = (char *[]){path, (char *)argument, NULL},
                              .environment = environ,
                              .fds = {-1, -1, 2, first, second},
                              .fd_count = second < 0 ? 4 : 5,
                              .own_session = !is_vault}) < 0)
        die("cannot start the %s: %s", role, strerror(errno));
}

static int start_broker(void)
{
    int caller[2], launcher[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, caller) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, launcher) < 0)
        die("cannot make a socket: %s", strerror(errno));
    start_role("launcher", NULL, launcher[1], -1);
    start_role("broker", NULL, caller[1], launcher[0]);
    close(caller[1]);
    close(launcher[0]);
    close(launcher[1]);
    return caller[0];
}

static void send_signal(const struct front *front, int number)
{
    Portero__FromCaller message = PORTERO__FROM_CALLER__INIT;

    message.body_case = PORTERO__FROM_CALLER__BODY_SIGNAL;
    message.signal = number;
    wire_send(front->broker, &message.base, NULL, 0);
}

static void write_status(const struct front *front, const char *json)
{
    AUTO_FREE char *line = xformat("%s\n", json);

    if (front->options.status_fd >= 0)
        write_all(front->options.status_fd, line, strlen(line));
}

static void show(const struct front *front, const char *text)
{
    AUTO_BUF struct buf shown = BUF(MIB), out = BUF(2 * MIB);
    const char *end = front->relay.is_raw && front->relay.is_terminal[2] ? "\r\n" : "\n";

    text_escape_lines(&shown, text, strlen(text));
    buf_add_text(&out, "portero: ");
    for (char *rest = (char *)shown.data, *line; (line = strsep(&rest, "\n"));)
        buf_format(&out, "%s%s", line, end);
    write_all(2, out.data, out.length);
}

/* Only on a keyboard's or the caller's word: a command that stops itself must not stop a script. */
static void suspend(struct front *front)
{
    if (!front->told_to_suspend && !front->relay.is_raw)
        return;
    relay_suspend(&front->relay, front->told_to_suspend ? getpid() : 0);
    front->told_to_suspend = false;
    send_signal(front, SIGCONT);
}

static int finish(struct front *front, int status, const char *error, const char *summary)
{
    AUTO_BUF struct buf line = BUF(MIB);

    close_fd(&front->broker);
    relay_finish(&front->relay);
    if (*error)
        show(front, error);
    if (*summary && !front->options.quiet)
        show(front, summary);
    buf_add_text(&line, "{\"event\":\"exit\",");
    if (front->run)
        buf_format(&line, "\"run\":\"%s\",", front->run);
    if (*error) {
        buf_add_text(&line, "\"error\":");
        text_json(&line, error, strlen(error));
        buf_add_byte(&line, ',');
    }
    buf_format(&line, "\"status\":%d}", status);
    write_status(front, buf_text(&line));
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    return status;
}

/* Returns the exit status once the run has ended, else -1. */
static int hear_broker(struct front *front)
{
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_MESSAGE Portero__ToCaller *said =
        wire_receive(front->broker, &portero__to_caller__descriptor, MAX_MESSAGE, &fds);

    if (!said)
        return finish(front, EXIT_PORTERO, "the broker ended, and the capsule with it", "");
    switch (said->body_case) {
    case PORTERO__TO_CALLER__BODY_STARTED:
        front->run = xstrdup(said->started);
        relay_start(&front->relay, &fds);
        break;
    case PORTERO__TO_CALLER__BODY_STATUS_LINE:
        write_status(front, said->status_line);
        break;
    case PORTERO__TO_CALLER__BODY_NOTICE:
        show(front, said->notice);
        break;
    case PORTERO__TO_CALLER__BODY_STOPPED:
        suspend(front);
        break;
    case PORTERO__TO_CALLER__BODY_RUN_VAULT:
        start_role("vault", said->run_vault, fds.count ? fds.fd[0] : -1, -1);
        break;
    case PORTERO__TO_CALLER__BODY_ENDED:
        return finish(front, said->ended->status, said->ended->error, said->ended->summary);
    default:
        break;
    }
    return -1;
}

static void hear_signal(struct front *front, int signals)
{
    struct signalfd_siginfo signalled;

    if (read(signals, &signalled, sizeof(signalled)) != sizeof(signalled))
        return;
    int number = (int)signalled.ssi_signo;
    front->told_to_suspend |= number == SIGTSTP;
    if (number == SIGWINCH)
        relay_resize(&front->relay);
    else
        send_signal(front, number);
}

/* One that the caller ignores, as nohup does, stays ignored. */
static int catch_signals(void)
{
    struct sigaction action;
    sigset_t caught, blocked;

    sigemptyset(&caught);
    for (size_t i = 0; i < COUNT(passed_on); i++)
        if (sigaction(passed_on[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&caught, passed_on[i]);
    blocked = caught;
    sigaddset(&blocked, SIGTTIN);
    sigaddset(&blocked, SIGTTOU);
    sigaddset(&blocked, SIGPIPE);
    signal(SIGCHLD, SIG_DFL);
    int signals =
        sigprocmask(SIG_BLOCK, &blocked, NULL) < 0 ? -1 : signalfd(-1, &caught, SFD_CLOEXEC);
    if (signals < 0)
        die("cannot watch signals: %s", strerror(errno));
    return signals;
}

int command_run(int argc, char **argv)
{
    static struct front front; /* the relay's threads outlive this function */
    Portero__FromCaller message = PORTERO__FROM_CALLER__INIT;
    struct fault fault;
    int status = -1;

    run_options_parse(&front.options, argc, argv);
    front.broker = front.options.system ? link_connect("") : -1; /* Ctrl-C can still end this */
    int signals = catch_signals();
    if (!front.options.system)
        front.broker = start_broker();
    relay_plan(&front.relay);
    if (run_options_load_grant(&front.options, &fault) < 0) /* while the broker starts up */
        _exit(finish(&front, EXIT_PORTERO, fault.text, ""));
    front.options.launch.streams = &front.relay.streams;
    message.body_case = PORTERO__FROM_CALLER__BODY_LAUNCH;
    message.launch = &front.options.launch;
    /* A broker that has left may have said why. */
    if (wire_send(front.broker, &message.base, NULL, 0) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        die("cannot send to the broker: %s", strerror(errno));

    struct pollfd watched[] = {{.fd = front.broker, .events = POLLIN},
                               {.fd = signals, .events = POLLIN}};
    while (status < 0) {
        if (poll(watched, COUNT(watched), -1) <= 0)
            continue;
        if (watched[1].revents)
            hear_signal(&front, signals);
        if (watched[0].revents)
            status = hear_broker(&front);
    }
    _exit(status);
}
