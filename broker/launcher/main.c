/* portero-launcher: serves one broker on descriptor 3, and trusts it only within the grant. When
 * that socket closes, every process that the launcher started ends. */
#include "broker/launcher/homes.h"
#include "broker/launcher/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "broker/launcher/delegate/delegate.h"
#include "broker/launcher/git_calls.h"
#include "broker/launcher/git_settings.h"
#include "broker/launcher/stage/stage.h"
#include "proto/places.h"
#include "proto/wire.h"

enum {
    BROKER_FD = 3,
    MAX_APPEARED = 1000,
    /* Moving a masked file away raises no event, so overmounts are also checked on a timer. */
    CHECK_EVERY_MS = 500,
    OVERMOUNTS_PER_MS = 10,
};

static _Noreturn void leave(struct launcher_state *state)
{
    while (getpid() == 1 && kill(-1, SIGKILL) == 0 && (wait(NULL) > 0 || errno == EINTR))
        continue;
    if (state->layouts || state->cgroups.folders.count) {
        mounts_enter(&state->mounts, state->mounts.host);
        homes_close();
        cgroups_remove(&state->cgroups);
    }
    _exit(0);
}

static void answer(struct launcher_state *state, Portero__FromLauncher *reply, int result,
                   struct fault *fault, int fd)
{
    if (result < 0)
        reply->error = fault->text;
    broker_link_answer(&state->broker, reply, result < 0 ? -1 : fd);
}

static void hand_out(struct launcher_state *state, const Portero__OpenTree *order)
{
    Portero__FromLauncher reply = PORTERO__FROM_LAUNCHER__INIT;
    struct fault fault;
    const struct mounted_tree *tree = clones_hand_out(state, order, &fault);

    if (tree)
        reply.tree_path = (char *)tree->path;
    answer(state, &reply, tree ? 0 : -1, &fault, tree ? tree->root : -1);
}

static void answer_widen(struct launcher_state *state, const Portero__Widen *order)
{
    struct fault fault;
    AUTO_CLOSE int listener = -1;
    int result = widen(state, order, &listener, &fault);

    answer(state, &(Portero__FromLauncher)PORTERO__FROM_LAUNCHER__INIT, result, &fault, listener);
}

/* If this cannot be done, the rename simply meets the kernel as it is. */
static void prepare_rename(struct launcher_state *state, const Portero__PrepareRename *order,
                           int done)
{
    const struct layout *layout = layout_get(state, order->jail, &(struct fault){0});

    for (size_t i = 0; layout && !state->write_revoked && i < order->n_paths; i++)
        rename_prepare(&state->mounts, &layout->plan, order->paths[i], done);
}

static void finish(struct launcher_state *state)
{
    Portero__FromLauncher reply = PORTERO__FROM_LAUNCHER__INIT;
    AUTO_LIST struct list appeared = {0}, notes = {0};
    struct fault fault;

    mounts_enter(&state->mounts, state->mounts.host);
    for (size_t i = 0; i <= state->survey.grant->entry_count; i++)
        if (state->layouts[i] && !state->survey.stage)
            plan_find_appeared(&state->layouts[i]->plan, &appeared);
    reply.appeared = appeared.items;
    reply.n_appeared = appeared.count < MAX_APPEARED ? appeared.count : MAX_APPEARED;
    programs_add_notes(state, &notes);
    git_add_notes(&notes);
    git_held_finish(&state->layouts[0]->plan);
    reply.notes = notes.items;
    reply.n_notes = notes.count;
    AUTO_FREE char *past_limit = quotas_findings(state);
    reply.past_limit = past_limit;
    answer(state, &reply, sandbox_check(&state->agent, &fault), &fault, -1);
}

static void serve(struct launcher_state *state)
{
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_MESSAGE Portero__ToLauncher *order = broker_link_advance(&state->broker, &fds);
    Portero__FromLauncher reply = PORTERO__FROM_LAUNCHER__INIT;
    struct fault fault;

    if (!order)
        return;
    switch (order->body_case) {
    case PORTERO__TO_LAUNCHER__BODY_START_CAPSULE:
        sandbox_start(state, order->start_capsule, wire_fds_take(&fds, 0));
        break;
    case PORTERO__TO_LAUNCHER__BODY_START_WORKER:
        if (state->survey.stage && order->start_worker->writable)
            die("the broker asked to write a database in a staged run");
        /* If the pipe is full, the broker shows no more of it, and still sees the socket close. */
        if (fds.count && worker_spawn(state, order->start_worker, fds.fd[0], &fault) < 0 &&
            dprintf(state->worker_errors, "%s\n", fault.text) < 0 && errno != EAGAIN)
            leave(state);
        break;
    case PORTERO__TO_LAUNCHER__BODY_PREPARE_RENAME:
        if (fds.count)
            prepare_rename(state, order->prepare_rename, fds.fd[0]);
        break;
    case PORTERO__TO_LAUNCHER__BODY_GIT_CALL:
        git_answer_call(state, order->git_call);
        break;
    case PORTERO__TO_LAUNCHER__BODY_OPEN_TREE:
        hand_out(state, order->open_tree);
        break;
    case PORTERO__TO_LAUNCHER__BODY_DELEGATE:
        delegate_load(state, order->delegate);
        break;
    case PORTERO__TO_LAUNCHER__BODY_WIDEN:
        answer_widen(state, order->widen);
        break;
    case PORTERO__TO_LAUNCHER__BODY_DETACH:
        answer(state, &reply, clones_revoke(state, order->detach, &fault), &fault, -1);
        break;
    case PORTERO__TO_LAUNCHER__BODY_FINISH:
        finish(state);
        break;
    default:
        leave(state);
    }
}

/* The one exchange that blocks. Nothing runs yet, and the broker only waits for the answer. */
static void set_up(struct launcher_state *state)
{
    Portero__FromLauncher reply = PORTERO__FROM_LAUNCHER__INIT;
    Portero__Ready ready = PORTERO__READY__INIT;
    struct fault fault;
    int errors[2] = {-1, -1};
    AUTO_CLOSE int ruleset = -1;
    struct wire_fds given = {0};

    state->prefix = place_installed("");
    int result = programs_load_system_rules(&state->rules, state->prefix, &fault);
    if (result == 0)
        result = identity_enter(&state->mounts, &fault);
    if (result == 0)
        result = git_settings_start(&state->mounts, &fault);
    Portero__ToLauncher *first =
        wire_receive(BROKER_FD, &portero__to_launcher__descriptor, MAX_ORDER, &given);
    if (!first || first->body_case != PORTERO__TO_LAUNCHER__BODY_SETUP)
        leave(state);
    state->setup = first->setup;
    if (result == 0)
        result = setup_complete(first->setup, given.count ? given.fd[0] : -1, &fault);
    wire_fds_close(&given);
    if (result == 0 && pipe2(errors, O_CLOEXEC | O_NONBLOCK) < 0)
        result = fail_errno(&fault, "cannot make a pipe");
    if (result == 0)
        result = layouts_begin(state, &ready, &fault);
    if (result == 0)
        result = broker_rules_make(state, &ruleset, &ready.landlock_handled, &fault);

    reply.ready = &ready;
    if (result < 0)
        reply.error = fault.text;
    size_t fd_count = result < 0 ? 0 : ruleset < 0 ? 1 : 2;
    if (wire_send(BROKER_FD, &reply.base, (int[]){errors[0], ruleset}, fd_count) < 0 ||
        result < 0 || !state->layouts)
        leave(state);
    broker_link_open(&state->broker, BROKER_FD);
    close(errors[0]);
    state->worker_errors = errors[1];
}

/* Polling this tells when a template has lost a mount. */
static int watch_templates(struct launcher_state *state)
{
    mounts_enter(&state->mounts, state->mounts.templates);
    return open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
}

int main(void)
{
    static struct launcher_state state = {.mounts = {.host = -1, .current = -1}};
    struct signalfd_siginfo signalled;
    sigset_t children;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGCHLD, SIG_DFL);
    umask(022);
    set_up(&state);

    struct pollfd watched[] = {
        {.fd = BROKER_FD},
        {.fd = signalfd(-1, &children, SFD_CLOEXEC), .events = POLLIN},
        {.fd = watch_templates(&state), .events = POLLPRI},
    };
    for (int64_t due = clock_steady_ms() + CHECK_EVERY_MS; !state.broker.closed;) {
        watched[0].events = broker_link_events(&state.broker);
        int64_t left = due - clock_steady_ms();
        if (state.scratch.measured_count && left > SCRATCH_CHECK_EVERY_MS)
            left = SCRATCH_CHECK_EVERY_MS;
        if (poll(watched, COUNT(watched), left > 0 ? (int)left : 0) < 0)
            continue;
        if (watched[2].revents || clock_steady_ms() >= due) {
            size_t overmounts = clones_restore(&state);
            overmounts += delegates_restore(&state);
            due = clock_steady_ms() + CHECK_EVERY_MS + (int64_t)(overmounts / OVERMOUNTS_PER_MS);
        }
        if (scratch_is_exceeded(&state.scratch, false))
            sandboxes_kill(&state);
        if (watched[1].revents && read(watched[1].fd, &signalled, sizeof(signalled)) > 0)
            for (pid_t child; (child = waitpid(-1, NULL, WNOHANG)) > 0;)
                sandbox_ended(&state, child);
        if (watched[0].revents)
            serve(&state);
    }
    leave(&state);
}
