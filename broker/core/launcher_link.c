/* The broker's side of its socket to the launcher. After the set-up nothing here waits: orders are
 * queued, and answers come in their order. Without the launcher there is no capsule, so losing it
 * ends the run. */
#include <sys/socket.h>

#include "broker/core/private.h"
#include "broker/policy/unpack.h"
#include "broker/shared/terms.h"

enum {
    MAX_ANSWER = 64 * 1024 * 1024,
    MAX_WORKER_NOISE = 64 * 1024,
};

struct asked {
    STAILQ_ENTRY(asked) link;
    launcher_done *done;
    void *context;
};

static struct channel *launcher;
static STAILQ_HEAD(, asked) unanswered = STAILQ_HEAD_INITIALIZER(unanswered);
struct progress launcher_progress;

static void answer_first(const Portero__FromLauncher *answer, struct wire_fds *fds)
{
    AUTO_FREE struct asked *asked = STAILQ_FIRST(&unanswered);
    bool failed = !answer || *answer->error;
    struct fault fault;

    STAILQ_REMOVE_HEAD(&unanswered, link);
    launcher_progress.done++;
    launcher_progress.since_ms = clock_steady_ms();
    fault_set(&fault, 0, "%s", answer ? answer->error : "the launcher is gone");
    asked->done(asked->context, failed ? NULL : answer, fds, failed ? &fault : NULL);
}

static void fail_unanswered(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    while (!STAILQ_EMPTY(&unanswered))
        answer_first(NULL, NULL);
}

static void on_answer(void *owner UNUSED, const void *message, struct wire_fds *fds)
{
    if (!STAILQ_EMPTY(&unanswered))
        answer_first(message, fds);
}

void launcher_close(void)
{
    channel_free(take_pointer(&launcher));
}

static void on_close(void *owner UNUSED, const char *problem UNUSED)
{
    launcher_close();
    run_fail("the launcher was killed, and the capsule with it");
    fail_unanswered(-1, 0, NULL);
}

void launcher_ask(Portero__ToLauncher *order, launcher_done *done, void *context)
{
    struct asked *asked = xcalloc(1, sizeof(*asked));

    *asked = (struct asked){.done = done, .context = context};
    STAILQ_INSERT_TAIL(&unanswered, asked, link);
    if (launcher_progress.given++ == launcher_progress.done)
        launcher_progress.since_ms = clock_steady_ms();
    if (launcher)
        channel_send(launcher, &order->base, NULL, 0);
    else
        run_later(fail_unanswered, NULL);
}

int launcher_connect(Portero__ToLauncher *order, struct fault *fault)
{
    return launcher ? send_with_socket(launcher, &order->base, fault)
                    : fail(fault, "the launcher is gone");
}

void grant_load_delegated(Portero__Delegate *order, launcher_done *done, void *context)
{
    launcher_ask(ORDER(delegate, DELEGATE, order), done, context);
}

static void on_worker_errors(int pipe, short what UNUSED, void *argument UNUSED)
{
    static size_t shown;
    char text[2048];
    ssize_t length = read(pipe, text, sizeof(text) - 1);

    if (length == 0)
        event_del(event_base_get_running_event(core.run.base));
    if (length <= 0 || (shown += (size_t)length) > MAX_WORKER_NOISE)
        return;
    text[text[length - 1] == '\n' ? length - 1 : length] = '\0';
    run_notice("a worker says: %s", text + (starts_with(text, "portero: ") ? 9 : 0));
}

/* The loaded grant goes to the launcher unread, and comes back checked, resolved and compiled. */
void launcher_set_up(int socket, const Portero__Terms *terms)
{
    AUTO_CLOSE int loader = terms ? LOADER_FD : -1;
    Portero__Setup setup = PORTERO__SETUP__INIT;

    setup.terms = (Portero__Terms *)terms;
    setup.launch = (Portero__Launch *)core.run.launch;
    setup.run = core.run.id;
    if (wire_send(socket, &ORDER(setup, SETUP, &setup)->base, &loader, loader >= 0) < 0)
        shutdown(socket, SHUT_WR); /* or both would wait for ever */
}

int launcher_await_ready(int socket, struct fault *fault)
{
    static const struct channel_type type = {.incoming = &portero__from_launcher__descriptor,
                                             .max_size = MAX_ANSWER,
                                             .max_fds = 1,
                                             .on_message = on_answer,
                                             .on_close = on_close};
    AUTO_FDS struct wire_fds fds = {0};
    Portero__FromLauncher *answer = wire_receive(socket, type.incoming, MAX_ANSWER, &fds);

    if (!answer || *answer->error)
        return fail(fault, "%s", answer ? answer->error : "the launcher is gone");

    struct grant *grant = grant_unpack(answer->ready->grant, guards_unpack);
    if (core.run.system)
        guard_add(grant, core.run.state_path, GUARD_DENY, "deny Portero's state folder (built-in)",
                  false);
    core.run.grant = core.state.grant = grant;
    core.run.ready = answer->ready;
    core.ruleset = wire_fds_take(&fds, 1);
    run_watch(wire_fds_take(&fds, 0), EV_READ | EV_PERSIST, on_worker_errors, NULL, 0);
    launcher = channel_new(core.run.base, socket, &type, NULL);
    return 0;
}
