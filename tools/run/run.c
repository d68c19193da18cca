/* `portero run`: starts a broker and its launcher, and stands in for the command towards the
 * caller's shell. Both are in sessions of their own, so suspending this job never stops a broker
 * while it holds the store; and both end when this process does. With --system the daemon starts
 * them, and the rest is the same. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/shared/daemon_socket.h"
#include "proto/io.h"
#include "proto/places.h"
#include "proto/spawn.h"
#include "proto/surroundings.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/inside/sub_agent.h"
#include "tools/run/changes.h"
#include "tools/run/events.h"
#include "tools/run/options.h"
#include "tools/run/signals.h"
#include "tools/run/summary.h"
#include "tools/upkeep/retention.h"

enum {
    MAX_MESSAGE = 32 * 1024 * 1024,
    NOTICE_ARG_LENGTH = 120,
};

struct front {
    struct run_options options;
    struct relay relay;
    struct signals signals;
    struct notes notes;
    struct events events;
    struct run_changes changes;
    int broker;
    int waiting; /* requests, for a person */
    char *run;
    pid_t *children; /* those that it started; it may have inherited others through exec */
    size_t child_count;
    int notice_error; /* the errno of a write that failed */
};

static pid_t start_role(struct front *front, const char *role, const char *argument, int first,
                        int second)
{
    AUTO_FREE char *path = place_role(role);
    bool is_vault = argument != NULL; /* which may need the terminal, to ask for a passphrase */

    if (access(path, X_OK) < 0)
        die("Portero's installation lacks %s", path);
    pid_t child = spawn(&(struct spawn){.path = path,
                                        .argv = (char *[]){path, (char *)argument, NULL},
                                        .environment = environ,
                                        .fds = {-1, -1, 2, first, second},
                                        .fd_count = second < 0 ? 4 : 5,
                                        .own_session = !is_vault,
                                        .by_vfork = !is_vault});
    if (child < 0)
        die("cannot start the %s: %s", role, strerror(errno));
    return *APPEND(front->children, front->child_count) = child;
}

static int start_broker(struct front *front)
{
    int caller[2], launcher[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, caller) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, launcher) < 0)
        die("cannot make a socket: %s", strerror(errno));
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* for reap() */
    start_role(front, "launcher", NULL, launcher[1], -1);
    start_role(front, "broker", NULL, caller[1], launcher[0]);
    close(caller[1]);
    close(launcher[0]);
    close(launcher[1]);
    return caller[0];
}

/* Closing standard error, as in 2>&-, is a way to ask for no notices. */
static void check_notice(struct front *front, int result)
{
    if (result < 0 && !relay_reader_left(errno) && errno != EBADF)
        front->notice_error = errno;
}

static void show(struct front *front, const char *text)
{
    AUTO_BUF struct buf shown = BUF(MIB), out = BUF(2 * MIB);
    const char *end = front->relay.is_raw && front->relay.is_terminal[2] ? "\r\n" : "\n";

    text_escape_lines(&shown, text, strlen(text));
    buf_add_text(&out, "portero: ");
    for (char *rest = (char *)shown.data, *line; (line = strsep(&rest, "\n"));)
        buf_format(&out, "%s%s", line, end);
    check_notice(front, front->relay.display.screen && front->relay.is_terminal[2]
                            ? display_notice(&front->relay.display, &out)
                            : write_all(STDERR_FILENO, out.data, out.length));
}

/* Agents draw their questions in the same terminal, so the title holds none of their text. */
static void count_waiting(struct front *front, const Portero__Question *question)
{
    AUTO_FREE char *title =
        question ? xformat("portero: request %s needs approval", question->id) : NULL;

    front->waiting += question ? 1 : -1;
    if (front->relay.display.screen && (question || !front->waiting))
        check_notice(front, display_title(&front->relay.display, title));
}

static void check_event(struct front *front, bool written)
{
    if (written)
        return;
    AUTO_FREE char *message = xformat("cannot write to --status-fd %d: %s", front->events.fd,
                                      strerror(front->events.error));
    show(front, message);
}

static const char *store_flag(const struct front *front)
{
    return front->options.system ? " --system" : "";
}

/* The launcher's sibling and the recorder are in these children's groups, and have usually ended
 * too. One that has stalled must not hold up the caller. */
static void reap(const struct front *front)
{
    for (size_t i = 0; i < front->child_count; i++)
        while (waitpid(front->children[i], NULL, 0) < 0 && errno == EINTR)
            continue;
    for (size_t i = 0; i < front->child_count; i++)
        while (waitpid(-front->children[i], NULL, WNOHANG) > 0)
            continue;
}

static int finish(struct front *front, int status, const char *error, const Portero__Summary *found)
{
    AUTO_BUF struct buf summary = BUF(MIB);
    struct fault loss = {0};

    signals_run_ended(&front->signals, status);
    shutdown(front->broker, SHUT_RDWR);
    bool lost = relay_finish(&front->relay, status > 128 || *error, &loss) < 0;
    if (*error)
        show(front, error);
    if (lost)
        show(front, loss.text);
    if (found && !front->options.quiet)
        summary_write(&summary, found, &front->notes, &front->options.launch,
                      front->run ? front->run : "last", store_flag(front),
                      status && status < 128 && !*error ? front->relay.last_words : NULL);
    if (summary.length)
        show(front, buf_text(&summary));
    lost |= !run_changes_finish(&front->changes, front->run, front->options.quiet);
    if (lost || front->notice_error)
        status = relay_status_after_loss(status);
    check_event(front, events_exit(&front->events, status, *error ? error : loss.text,
                                   found ? found->refused : 0));

    front->signals.vault = 0;
    reap(front);
    return front->events.error ? relay_status_after_loss(status) : status;
}

static void announce(struct front *front, const Portero__Question *question)
{
    AUTO_BUF struct buf what = BUF(4 * KIB);
    size_t length = strnlen(question->arg, NOTICE_ARG_LENGTH);
    const char *flag = store_flag(front);

    check_event(front, events_approval(&front->events, question));
    text_escape(&what, question->arg, length);
    AUTO_FREE char *notice = xformat(
        "request %s needs approval: %s %s%s\n  %s: `portero approvals%s`, or `portero approve%s "
        "%s`",
        question->id, question->tool, buf_text(&what), question->arg[length] ? "..." : "",
        *flag ? "an approver answers with" : "in another terminal", flag, flag, question->id);
    count_waiting(front, question);
    show(front, notice);
}

/* Returns the exit status once the run has ended, else -1. */
static int hear_broker(struct front *front)
{
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_MESSAGE Portero__ToCaller *said =
        wire_receive(front->broker, &portero__to_caller__descriptor, MAX_MESSAGE, &fds);

    if (!said)
        return finish(front, EXIT_PORTERO, "the broker ended, and the capsule with it", NULL);
    switch (said->body_case) {
    case PORTERO__TO_CALLER__BODY_STARTED:
        front->events.run = front->run = xstrdup(said->started);
        front->signals.started = true;
        relay_start(&front->relay, &fds);
        break;
    case PORTERO__TO_CALLER__BODY_STATUS_LINE:
        check_event(front, events_write(&front->events, said->status_line));
        break;
    case PORTERO__TO_CALLER__BODY_ANSWERED:
        check_event(front, events_answer(&front->events, said->answered));
        count_waiting(front, NULL);
        break;
    case PORTERO__TO_CALLER__BODY_NOTE:
        notes_add(&front->notes, said->note, &front->options.launch);
        if (said->note->kind == PORTERO__NOTE__KIND__REFUSAL)
            check_event(front, events_refusal(&front->events, said->note));
        break;
    case PORTERO__TO_CALLER__BODY_NOTICE:
        show(front, said->notice);
        break;
    case PORTERO__TO_CALLER__BODY_QUESTION:
        announce(front, said->question);
        break;
    case PORTERO__TO_CALLER__BODY_STOPPED:
        signals_command_stopped(&front->signals);
        break;
    case PORTERO__TO_CALLER__BODY_RUN_VAULT:
        front->signals.vault =
            start_role(front, "vault", said->run_vault, fds.count ? fds.fd[0] : -1, -1);
        break;
    case PORTERO__TO_CALLER__BODY_ENDED:
        return finish(front, said->ended->status, said->ended->error, said->ended->summary);
    default:
        break;
    }
    return -1;
}

int command_run(int argc, char **argv)
{
    static struct front front; /* threads outlive this function */
    Portero__FromCaller message = PORTERO__FROM_CALLER__INIT;
    struct fault fault;
    int status;

    run_options_parse(&front.options, argc, argv);
    if (place_is_capsule())
        sub_agent_run(&front.options);
    front.events.fd = front.options.status_fd;
    run_changes_begin(&front.changes, front.options.launch.cwd);
    relay_plan(&front.relay);
    front.options.launch.streams = &front.relay.streams;
    message.body_case = PORTERO__FROM_CALLER__BODY_LAUNCH;
    message.launch = &front.options.launch;

    /* Until signals are watched they end this process, and the broker with it. */
    signal(SIGCHLD, SIG_DFL);
    front.broker = front.options.system ? daemon_connect("") : start_broker(&front);
    if (run_options_load_grant(&front.options, &fault) < 0) /* while the broker starts up */
        _exit(finish(&front, EXIT_PORTERO, fault.text, NULL));
    /* A broker that has left may have said why. */
    if (wire_send(front.broker, &message.base, NULL, 0) < 0 && !relay_reader_left(errno))
        die("cannot send to the broker: %s", strerror(errno));
    signals_watch(&front.signals, &front.relay, front.broker, front.options.status_fd);
    signals_pass_input(&front.signals);
    while ((status = hear_broker(&front)) < 0)
        continue;
    if (!front.options.system)
        retention_after_run();
    run_changes_exit(&front.changes, status, front.options.quiet);
}
