/* While the command runs, every signal is passed on, and it alone decides what that means. Before
 * it starts and after it has ended, a fatal signal ends this process within a second. */
#include "tools/run/signals.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "broker/shared/examination.h"
#include "proto/agent.pb-c.h"

enum {
    GRACE_MS = 1000 /* for the run to end in order after a fatal signal */
};

static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH};

/* One that the caller ignores, as nohup does, stays ignored. */
static void block(struct signals *signals)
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
    sigaddset(&blocked, SIGXFSZ);
    if (sigprocmask(SIG_BLOCK, &blocked, NULL) < 0 ||
        (signals->fd = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
        die("cannot watch signals: %s", strerror(errno));
}

static bool is_fatal(int number)
{
    return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

static bool is_stalled(int fd)
{
    return fd >= 0 && poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) == 0;
}

/* The broker sees its socket close, ends the capsule if there is one, and records the end. */
static _Noreturn void leave(const struct signals *signals, int number)
{
    pid_t vault = signals->vault;

    if (vault)
        kill(vault, number);
    relay_abandon(signals->relay);
    if (signals->started && !is_stalled(STDERR_FILENO))
        complain("ended by a signal while output was still being written");
    _exit(128 + number);
}

/* False if the broker has left. */
static bool pass_on(const struct signals *signals, int number)
{
    Portero__FromCaller message = PORTERO__FROM_CALLER__INIT;
    Portero__Request request = PORTERO__REQUEST__INIT;

    request.version = 1;
    request.id = 1; /* as libportero numbers its one call */
    request.body_case = PORTERO__REQUEST__BODY_SIGNAL;
    request.signal = number;
    message.body_case = PORTERO__FROM_CALLER__BODY_SIGNAL;
    message.signal = number;
    if (wire_send(signals->broker, signals->to_sub_agent ? &request.base : &message.base, NULL,
                  0) == 0)
        return true;
    if (errno != EPIPE && errno != ECONNRESET)
        complain("cannot pass a signal to the command: %s", strerror(errno));
    return false;
}

static void take_signal(struct signals *signals, int number)
{
    if (number == SIGWINCH) {
        relay_resize(signals->relay);
        return;
    }
    bool passed = !signals->ended && pass_on(signals, number);

    signals->late |= is_fatal(number) && !passed;
    if (is_fatal(number) && signals->fatal != SIGTERM)
        signals->fatal = number;
    if (number == SIGTSTP && !passed)
        relay_suspend(signals->relay, getpid());
    signals->told_to_suspend |= number == SIGTSTP && passed;
}

/* Whether a fatal signal is being kept waiting by something other than the command. One that the
 * command survived, as a shell does Ctrl-C, is no reason to cut its output much later. */
static bool is_held_up(const struct signals *signals)
{
    bool broker_left = poll(&(struct pollfd){signals->broker, POLLRDHUP, 0}, 1, 0) > 0;
    bool heeded = signals->fatal == SIGTERM || signals->status == 128 + signals->fatal;

    if (!signals->started || signals->late)
        return true;
    return (signals->ended ? heeded : broker_left) &&
           (is_stalled(STDOUT_FILENO) || is_stalled(STDERR_FILENO) ||
            is_stalled(signals->status_fd));
}

static void *watch(void *argument)
{
    struct signals *signals = argument;
    struct signalfd_siginfo signalled;

    for (int timeout = -1;;) {
        int ready = poll(&(struct pollfd){.fd = signals->fd, .events = POLLIN}, 1, timeout);

        pthread_mutex_lock(&signals->lock);
        if (read(signals->fd, &signalled, sizeof(signalled)) == sizeof(signalled))
            take_signal(signals, (int)signalled.ssi_signo);
        else if (ready == 0 && is_held_up(signals))
            leave(signals, signals->fatal);
        timeout = signals->fatal ? GRACE_MS : -1;
        pthread_mutex_unlock(&signals->lock);
    }
    return NULL;
}

/* Here, as it shares the broker's socket with the signals. It waits for room before it takes their
 * lock. One block past the limit tells that there was more. */
static void pass_input(void *argument, const uint8_t *bytes, size_t length)
{
    struct signals *signals = argument;
    Portero__FromCaller message = PORTERO__FROM_CALLER__INIT;
    Portero__Input input = PORTERO__INPUT__INIT;

    if (signals->input_passed > INPUT_MAX_SIZE)
        return;
    signals->input_passed += length;
    input.bytes = (ProtobufCBinaryData){length, (uint8_t *)bytes};
    input.time_ns = clock_wall_ns();
    message.body_case = PORTERO__FROM_CALLER__BODY_INPUT;
    message.input = &input;
    poll(&(struct pollfd){.fd = signals->broker, .events = POLLOUT}, 1, -1);
    pthread_mutex_lock(&signals->lock);
    wire_send(signals->broker, &message.base, NULL, 0);
    pthread_mutex_unlock(&signals->lock);
}

void signals_pass_input(struct signals *signals)
{
    signals->relay->on_input = pass_input;
    signals->relay->context = signals;
}

void signals_watch(struct signals *signals, struct relay *relay, int broker, int status_fd)
{
    pthread_t thread;

    *signals = (struct signals){.relay = relay,
                                .broker = broker,
                                .to_sub_agent = signals->to_sub_agent,
                                .status_fd = status_fd,
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    block(signals);
    if (pthread_create(&thread, NULL, watch, signals) != 0)
        die("cannot start a thread");
}

/* A command that stops itself must not stop the script that started it. The lock keeps the other
 * thread from taking the SIGTSTP that is meant to stop this process. */
void signals_command_stopped(struct signals *signals)
{
    pthread_mutex_lock(&signals->lock);
    if (signals->told_to_suspend || signals->relay->is_raw) {
        relay_suspend(signals->relay, signals->told_to_suspend ? getpid() : 0);
        signals->told_to_suspend = false;
        pass_on(signals, SIGCONT);
    }
    pthread_mutex_unlock(&signals->lock);
}

void signals_run_ended(struct signals *signals, int status)
{
    pthread_mutex_lock(&signals->lock);
    signals->ended = true;
    signals->status = status;
    pthread_mutex_unlock(&signals->lock);
}
