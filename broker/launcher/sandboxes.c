/* Starting a capsule: bwrap makes an empty sandbox, init confines itself in it and reports, the
 * launcher populates it, and only then does init contact the broker. */
#include "broker/launcher/launcher.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "broker/launcher/backup.h"
#include "broker/launcher/delegate/delegate.h"
#include "broker/launcher/locked.h"
#include "capsule/bwrap.h"
#include "capsule/landlock.h"
#include "proto/filters.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/wire.h"

enum {
    START_TIMEOUT_SECONDS = 60,
    HELPER_PROCESSES = 12, /* about as many as the launcher and the usual workers take */
};

/* Without a cgroup each capsule has a count of its own, which sub-agents would multiply. But the
 * limit under which bwrap makes a user namespace holds for the sum of all in the one above. */
static bool share_process_limit(const struct launcher_state *state)
{
    const struct grant *grant = state->survey.grant;
    struct rlimit most;
    bool delegates = false;

    for (size_t i = 0; i < grant->entry_count; i++)
        delegates |= grant->entries[i].tool == TOOL_AGENT_RUN;
    if (!delegates || !state->max_processes)
        return true;
    if (getrlimit(RLIMIT_NPROC, &most) < 0)
        return false;
    most.rlim_cur = MIN(most.rlim_cur, state->max_processes + HELPER_PROCESSES);
    return setrlimit(RLIMIT_NPROC, &most) == 0;
}

static bool become_capsule(void *argument)
{
    const struct launcher_state *state = argument;
    return cgroups_join(&state->cgroups) && share_process_limit(state) &&
           identity_become_capsule(&state->mounts);
}

int sandbox_spawn(struct launcher_state *state, struct sandbox *sandbox, struct fault *fault)
{
    AUTO_FREE char *uid = xformat("%u", state->user.uid), *gid = xformat("%u", state->user.gid);
    AUTO_LIST struct list argv = {0};
    int init[2], errors[2];

    *sandbox = (struct sandbox){.init = -1, .errors = -1, .namespace = -1, .root = -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, init) < 0)
        return fail_errno(fault, "cannot make a socket");
    AUTO_CLOSE int inner = init[1];
    sandbox->init = init[0];
    if (pipe2(errors, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(fault, "cannot make a pipe");
    AUTO_CLOSE int inner_errors = errors[1];
    sandbox->errors = errors[0];
    setsockopt(sandbox->init, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){START_TIMEOUT_SECONDS, 0},
               sizeof(struct timeval));

    bwrap_begin(&argv);
    bwrap_add(&argv, "--unshare-net", "--uid", uid, "--gid", gid, "--dir", CAPSULE_FOLDER, NULL);
    mounts_enter(&state->mounts, state->mounts.host);
    sandbox->bwrap =
        bwrap_spawn(state->bwrap, &argv, "init", inner, inner_errors, become_capsule, state, fault);
    return sandbox->bwrap < 0 ? -1 : 0;
}

static int explain(const struct sandbox *sandbox, struct fault *fault)
{
    char printed[1024] = "";

    if (read(sandbox->errors, printed, sizeof(printed) - 1) < 0)
        printed[0] = '\0';
    return bwrap_explain(printed, fault);
}

int sandbox_check(const struct sandbox *sandbox, struct fault *fault)
{
    struct pollfd printed = {.fd = sandbox->errors, .events = POLLIN};
    return sandbox->errors >= 0 && poll(&printed, 1, 100) > 0 ? explain(sandbox, fault) : 0;
}

static int build_ruleset(const struct plan *plan, struct fault *fault)
{
    AUTO_CLOSE int ruleset = landlock_ruleset();

    if (ruleset < 0)
        return fail_errno(fault, "cannot make a Landlock ruleset");
    for (const struct point *point = plan->points; point < plan->points + plan->point_count;
         point++)
        if (point->is_folder && point->can_write && point->guarded >= 0 &&
            landlock_allow_moves(ruleset, point->guarded) < 0)
            return fail_errno(fault, "cannot add a Landlock rule for %s", point->path);
    return take_fd(&ruleset);
}

static ProtobufCBinaryData bytes_of(struct sock_fprog filter)
{
    return (ProtobufCBinaryData){filter.len * sizeof(*filter.filter), (uint8_t *)filter.filter};
}

static int send_confinement(struct launcher_state *state, const struct sandbox *sandbox,
                            const Portero__StartCapsule *order, int broker, struct fault *fault)
{
    enum witness_mode witness = state->survey.grant->witness;
    Portero__Confine confine = PORTERO__CONFINE__INIT;
    AUTO_CLOSE int ruleset = -1;

    if (!state->survey.masks_sockets &&
        (ruleset = build_ruleset(&sandbox->layout->plan, fault)) < 0)
        return -1;
    confine.filter = bytes_of(filter_capsule);
    if (witness != WITNESS_OFF)
        confine.witness_filter = bytes_of(witness == WITNESS_ALL      ? filter_witness_all
                                          : witness == WITNESS_WRITES ? filter_witness_writes
                                                                      : filter_witness);
    else if (state->survey.stage)
        confine.witness_filter = bytes_of(filter_renames);
    confine.listeners = order->listeners;
    confine.n_listeners = order->n_listeners;
    if (wire_send(sandbox->init, &confine.base, (int[]){broker, ruleset}, ruleset < 0 ? 1 : 2) < 0)
        return explain(sandbox, fault);
    return 0;
}

int sandbox_bind_listener(const Portero__Listener *listener, int socket)
{
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons((uint16_t)listener->port)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = four.sin_port};

    errno = EINVAL;
    if (inet_pton(AF_INET, listener->address, &four.sin_addr) == 1
            ? bind(socket, (struct sockaddr *)&four, sizeof(four)) < 0
            : inet_pton(AF_INET6, listener->address, &six.sin6_addr) != 1 ||
                  bind(socket, (struct sockaddr *)&six, sizeof(six)) < 0)
        return -1;
    return listener->datagrams ? 0 : listen(socket, SOMAXCONN);
}

/* If bwrap dies early, its child keeps the socket open and sends nothing. */
static bool init_is_readable(const struct sandbox *sandbox)
{
    AUTO_CLOSE int bwrap = (int)syscall(SYS_pidfd_open, sandbox->bwrap, 0);
    struct pollfd watched[] = {{.fd = sandbox->init, .events = POLLIN},
                               {.fd = bwrap, .events = POLLIN}};

    return poll(watched, COUNT(watched), START_TIMEOUT_SECONDS * 1000) > 0 && watched[0].revents;
}

static int await_init(struct sandbox *sandbox, const Portero__StartCapsule *order,
                      struct fault *fault)
{
    for (size_t i = 0; i <= order->n_listeners; i++) {
        AUTO_FDS struct wire_fds fds = {0};
        AUTO_MESSAGE Portero__FromInit *said =
            init_is_readable(sandbox)
                ? wire_receive(sandbox->init, &portero__from_init__descriptor, KIB, &fds)
                : NULL;
        if (!said || !fds.count)
            return explain(sandbox, fault);
        if (i == order->n_listeners) {
            sandbox->namespace = wire_fds_take(&fds, 0);
            sandbox->root = wire_fds_take(&fds, 1);
        } else if (order->listeners[i]->port &&
                   sandbox_bind_listener(order->listeners[i], fds.fd[0]) < 0) {
            return fail_errno(fault, "cannot listen on %s port %u in the capsule",
                              order->listeners[i]->address, order->listeners[i]->port);
        }
    }
    return 0;
}

/* Where Landlock cannot keep capsules from meeting at a socket, a jail can pass one of its folders
 * to the agent, who then holds it after the jail's namespace has ended. */
static int lock_jail(struct launcher_state *state, struct sandbox *sandbox, struct fault *fault)
{
    AUTO_CLOSE int old_root = sandbox->root;

    sandbox->root = locked_replace_root(&state->mounts, sandbox->namespace, old_root);
    if (sandbox->root < 0 || clones_relocate(state, sandbox) < 0)
        return fail_errno(fault, "cannot lock the jail's mounts");
    return 0;
}

/* The agent chooses a jail's folder, so only one that the jail is meant to see will do. */
static char *working_folder(const struct sandbox *sandbox, const char *asked, const char *cwd)
{
    AUTO_FREE char *folder = path_clean(path_absolute(asked, cwd, NULL));
    return xstrdup(!sandbox->grant->is_jail                              ? asked
                   : decide_mount(sandbox->grant, folder) == MOUNTED_NOT ? cwd
                                                                         : folder);
}

static int release_init(const struct launcher_state *state, const struct sandbox *sandbox,
                        const Portero__StartCapsule *order, struct fault *fault)
{
    Portero__Confine go = PORTERO__CONFINE__INIT;
    Portero__Context context = PORTERO__CONTEXT__INIT;
    AUTO_LIST struct list environment = {0};

    environment_build(&environment, state, sandbox, order);
    context.environment = environment.items;
    context.n_environment = environment.count;
    context.cwd = order->cwd;
    context.max_processes =
        sandbox->delegate ? sandbox->grant->limits.processes : state->max_processes;
    go.context = &context;
    return wire_send(sandbox->init, &go.base, &sandbox->root, 1) < 0 ? explain(sandbox, fault) : 0;
}

/* Made this late so that the broker, the recorder and bwrap get ready meanwhile. */
static int make_etc(struct launcher_state *state, struct layout *layout, struct fault *fault)
{
    mounts_leave(&state->mounts);
    if (layout->etc < 0)
        layout->etc =
            etc_build(&state->mounts, &layout->plan, &layout->programs, &state->user, fault);
    return layout->etc;
}

static int start(struct launcher_state *state, struct sandbox *sandbox,
                 const Portero__StartCapsule *asked, int broker, struct fault *fault)
{
    const struct grant *grant = state->survey.grant;

    if ((asked->jail && !sandbox->bwrap && sandbox_spawn(state, sandbox, fault) < 0) ||
        (asked->jail >= DELEGATE_UNIT && delegate_hold(state, sandbox, asked->jail, fault) < 0) ||
        !(sandbox->layout = layout_get(state, asked->jail, fault)))
        return -1;
    __attribute__((cleanup(listeners_free))) Portero__StartCapsule order = *asked;
    sandbox->is_agents = !order.jail;
    if (!sandbox->delegate)
        sandbox->grant = order.jail ? grant->entries[order.jail - 1].jail : grant;
    AUTO_FREE char *cwd = working_folder(sandbox, asked->cwd, sandbox->grant->site.cwd);
    order.cwd = cwd;
    listeners_plan(&order, sandbox->grant);
    if (send_confinement(state, sandbox, &order, broker, fault) < 0 ||
        make_etc(state, sandbox->layout, fault) < 0 || await_init(sandbox, &order, fault) < 0 ||
        populate_sandbox(state, sandbox, &order, fault) < 0 ||
        (order.jail && state->survey.masks_sockets && lock_jail(state, sandbox, fault) < 0))
        return -1;
    return release_init(state, sandbox, &order, fault);
}

static void drop_spare(struct launcher_state *state)
{
    close_fd(&state->spare.init);
    close_fd(&state->spare.errors);
    state->spare = (struct sandbox){0};
}

void sandbox_start(struct launcher_state *state, const Portero__StartCapsule *order, int broker)
{
    struct sandbox *sandbox = order->jail ? APPEND(state->jails, state->jail_count) : &state->agent;
    Portero__FromInit failed = PORTERO__FROM_INIT__INIT;
    struct fault fault;

    if (order->jail) {
        *sandbox = state->spare;
        state->spare = (struct sandbox){0};
    }
    if (start(state, sandbox, order, broker, &fault) < 0) {
        failed.body_case = PORTERO__FROM_INIT__BODY_FAILED;
        failed.failed = fault.text;
        /* One short message on an empty socket cannot block. EPIPE: the broker gave up first. */
        if (wire_send(broker, &failed.base, NULL, 0) < 0 && errno != EPIPE)
            complain("%s", fault.text);
        clones_forget(state, sandbox->bwrap);
        list_free(&sandbox->hidden);
    }
    close_fd(&sandbox->init);
    close_fd(&sandbox->errors);
    close(broker);
    backup_note_unwatched(state);
    /* An empty sandbox is the same for every jail, so the next one is made while this one runs;
     * unless it would count against the grant's limits. */
    if (order->jail && !state->cgroups.count && !state->max_processes &&
        sandbox_spawn(state, &state->spare, &fault) < 0)
        drop_spare(state);
}

/* Each init dies with its bwrap. One that has been reaped is no longer listed. */
void sandboxes_kill(const struct launcher_state *state)
{
    for (size_t i = 0; i <= state->jail_count; i++) {
        pid_t bwrap = i < state->jail_count ? state->jails[i].bwrap : state->agent.bwrap;
        if (bwrap > 0)
            kill(bwrap, SIGKILL);
    }
}

void sandbox_ended(struct launcher_state *state, pid_t bwrap)
{
    /* If bwrap is killed early, its child waits for it for ever, and keeps our socket open. */
    kill(-bwrap, SIGKILL);
    if (bwrap == state->agent.bwrap)
        state->agent.bwrap = -1;
    if (bwrap == state->spare.bwrap)
        drop_spare(state);
    for (size_t i = 0; i < state->jail_count; i++) {
        struct sandbox *sandbox = &state->jails[i];
        if (sandbox->bwrap != bwrap)
            continue;
        clones_forget(state, bwrap);
        mounts_leave(&state->mounts); /* its descriptor's number may soon be another's */
        close_fd(&sandbox->root);
        close_fd(&sandbox->namespace);
        scratch_release(&state->scratch, &state->mounts, bwrap);
        list_free(&sandbox->hidden);
        delegate_release(state, sandbox->delegate);
        *sandbox = state->jails[--state->jail_count];
        return;
    }
}
