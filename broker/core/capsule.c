/* A capsule's life as the broker sees it, through the socket to its init. Init starts out as
 * Portero's own code, but shares a sandbox with the agent, so once the command runs it is believed
 * only about its own capsule, and ending the capsule does not depend on it. */
#include <signal.h>
#include <sys/syscall.h>

#include "broker/core/private.h"

#define TO_INIT(field, NAME, value) \
    (&WIRE_ONEOF(ToInit, to_init, PORTERO__TO_INIT__BODY_##NAME, field, value)->base)

enum {
    KILLED = 128 + SIGKILL
};

struct dial {
    STAILQ_ENTRY(dial) link;
    void (*done)(void *context, int socket);
    void *context;
};

static LIST_HEAD(, capsule_private) capsules;
static uint32_t last_id;

bool capsules_remain(void)
{
    return !LIST_EMPTY(&capsules);
}

/* A jail without a name of its own acts as the agent that has it. */
void capsule_name_in(Portero__Record *record, const struct capsule *capsule)
{
    const struct grant *grant = capsule->grant, *above = grant->parent;

    if (grant->is_jail && !above)
        above = core.run.grant;
    if (grant->is_jail && equal(grant->agent, above->agent))
        above = above->parent;
    record->agent = grant->agent;
    record->parent = above ? above->agent : "";
    record->started_by = (grant->is_jail && grant->parent ? grant->parent : grant)->started_by;
}

struct capsule *capsule_ref(struct capsule *capsule)
{
    capsule->private->references++;
    return capsule;
}

void capsule_unref(struct capsule *capsule)
{
    if (--capsule->private->references)
        return;
    free(capsule->private);
    free(capsule);
}

void capsule_signal(struct capsule *capsule, int number)
{
    /* Nothing is there yet to catch it, and it would have ended the command. */
    if (!capsule->private->commanded && (number == SIGTERM || number == SIGINT || number == SIGHUP))
        run_end(128 + number, NULL);
    else if (channel_backlog(capsule->private->init) < MIB)
        channel_send(capsule->private->init, TO_INIT(signal, SIGNAL, number), NULL, 0);
}

void capsule_dial(struct capsule *capsule, uint16_t port, void (*done)(void *context, int socket),
                  void *context)
{
    struct dial *dial = xcalloc(1, sizeof(*dial));

    *dial = (struct dial){.done = done, .context = context};
    STAILQ_INSERT_TAIL(&capsule->private->dials, dial, link);
    channel_send(capsule->private->init, TO_INIT(dial, DIAL, port), NULL, 0);
}

/* Returns the socket on which `portero exec` then talks to the capsule. */
int capsule_exec(struct capsule *capsule, const struct list *argv, struct fault *fault)
{
    Portero__Command command = PORTERO__COMMAND__INIT;

    command.argv = argv->items;
    command.n_argv = argv->count;
    command.umask = core.run.launch->umask;
    return send_with_socket(capsule->private->init, TO_INIT(exec, EXEC, &command), fault);
}

static void end_dial(struct capsule *capsule, int socket)
{
    AUTO_FREE struct dial *dial = STAILQ_FIRST(&capsule->private->dials);

    STAILQ_REMOVE_HEAD(&capsule->private->dials, link);
    dial->done(dial->context, socket);
}

void capsule_add_listener(struct capsule *capsule, const Portero__Listener *made, int socket)
{
    *APPEND(capsule->listeners, capsule->listener_count) =
        (struct listener){(int)made->kind, xstrdup(made->address), (uint16_t)made->port,
                          xstrdup(made->target), socket};
}

static void discard(struct capsule *capsule)
{
    struct capsule_private *own = capsule->private;

    for (; capsule->listener_count; capsule->listener_count--) {
        struct listener *last = &capsule->listeners[capsule->listener_count - 1];
        free(last->address);
        free(last->target);
        close_fd(&last->socket);
    }
    free(take_pointer(&capsule->listeners));
    list_free(&capsule->placeholders);
    close_fd(&capsule->socket_table);
    channel_free(own->init);
    if (capsule->number) /* the agent's files may still be wanted for their hashes */
        close_fd(&own->root);
    close_fd(&own->init_pidfd);
    list_free(&own->argv);
    capsule_unref(capsule);
}

static void capsule_end(struct capsule *capsule, int status, const char *error)
{
    struct capsule_private *own = capsule->private;

    capsule->ended = true;
    while (!STAILQ_EMPTY(&own->dials))
        end_dial(capsule, -1);
    EACH_PART (part)
        if (own->up && (*part)->capsule_down)
            (*part)->capsule_down(capsule);
    LIST_REMOVE(own, link);
    if (capsule->grant->parent)
        files_forget(capsule->number);
    capsule->owner.on_exit(capsule, status, error);
    if (own->exit) {
        event_free(own->exit);
        cut_done();
    }
    discard(capsule);
}

static void on_killed(int pidfd UNUSED, short what UNUSED, void *capsule)
{
    capsule_end(capsule, KILLED, NULL);
}

/* Process 1 takes its namespace along, and its pidfd is readable only when the rest are gone. One
 * that is not up has run no command, and exits when its socket closes. */
void capsule_kill(struct capsule *capsule)
{
    struct capsule_private *own = capsule->private;

    if (own->exit || capsule->ended)
        return;
    cut_begin();
    channel_pause(own->init, true);
    own->exit = run_watch(own->init_pidfd, own->up ? EV_READ : 0, on_killed, capsule, 0);
    if (!own->up) {
        event_active(own->exit, EV_TIMEOUT, 0);
        return;
    }
    rights_use(RIGHTS_CAPSULE);
    if (syscall(SYS_pidfd_send_signal, own->init_pidfd, SIGKILL, NULL, 0) < 0 && errno != ESRCH)
        die("cannot kill a capsule: %s", strerror(errno)); /* which does */
    rights_use(RIGHTS_OWN);
}

void capsules_kill(bool revoked_only)
{
    const struct capsule_private *own;

    LIST_FOREACH (own, &capsules, link) {
        const struct grant_entry *entry = own->capsule->jail_of;
        if (!revoked_only || (entry && is_revoked(&core.state, entry->name)))
            capsule_kill(own->capsule);
    }
}

void capsule_release(struct capsule *capsule)
{
    struct capsule_private *own = capsule->private;
    Portero__Command command = PORTERO__COMMAND__INIT;

    if (!own->up || !core.start_recorded || own->exit)
        return;
    command.argv = own->argv.items;
    command.n_argv = own->argv.count;
    command.streams = capsule->number ? capsule->owner.streams : core.run.launch->streams;
    command.umask = core.run.launch->umask;
    own->commanded = true;
    channel_send(own->init, TO_INIT(command, COMMAND, &command), NULL, 0);
}

static void on_up(struct capsule *capsule, struct wire_fds *fds)
{
    struct capsule_private *own = capsule->private;

    own->up = true;
    own->root = wire_fds_take(fds, 0);
    confine_enter(own->root);
    capsule_release(capsule);
    capsule->calls = wire_fds_take(fds, 1);
    own->init_pidfd = wire_fds_take(fds, 2);
    capsule->notifications = wire_fds_take(fds, 3);
    EACH_PART (part)
        if ((*part)->capsule_up)
            (*part)->capsule_up(capsule);
}

static void on_started(struct capsule *capsule, struct wire_fds *fds)
{
    capsule->private->started = true;
    if (!capsule->number)
        channel_send(core.caller, &TO_CALLER(started, STARTED, core.run.id)->base, fds->fd,
                     fds->count);
    else
        capsule->owner.on_start(
            capsule, (int[]){wire_fds_take(fds, 0), wire_fds_take(fds, 1), wire_fds_take(fds, 2)});
}

static void on_message(void *argument, const void *message, struct wire_fds *fds)
{
    struct capsule *capsule = argument;
    const struct capsule_private *own = capsule->private;
    const Portero__FromInit *said = message;
    Portero__FromInit__BodyCase what = said->body_case;

    if (what == PORTERO__FROM_INIT__BODY_LISTENING && !own->up)
        capsule_add_listener(capsule, said->listening, wire_fds_take(fds, 0));
    else if (what == PORTERO__FROM_INIT__BODY_SOCKET_TABLE && capsule->socket_table < 0)
        capsule->socket_table = wire_fds_take(fds, 0);
    else if (what == PORTERO__FROM_INIT__BODY_UP && !own->up && fds->count >= 3)
        on_up(capsule, fds);
    else if (what == PORTERO__FROM_INIT__BODY_FAILED && !own->up)
        capsule_end(capsule, EXIT_PORTERO, said->failed);
    else if (what == PORTERO__FROM_INIT__BODY_STARTED && own->commanded && !own->started)
        on_started(capsule, fds);
    else if (what == PORTERO__FROM_INIT__BODY_STOPPED && !capsule->number)
        channel_send(core.caller, &TO_CALLER(stopped, STOPPED, false)->base, NULL, 0);
    else if (what == PORTERO__FROM_INIT__BODY_STOPPED && capsule->owner.on_stop)
        capsule->owner.on_stop(capsule);
    else if (what == PORTERO__FROM_INIT__BODY_DIALLED && !STAILQ_EMPTY(&own->dials))
        end_dial(capsule, wire_fds_take(fds, 0));
    else if (what == PORTERO__FROM_INIT__BODY_EXITED)
        capsule_end(capsule, said->exited & 0xff, NULL);
}

static void on_close(void *argument, const char *problem UNUSED)
{
    struct capsule *capsule = argument;

    if (capsule->private->started)
        capsule_kill(capsule);
    else
        capsule_end(capsule, EXIT_PORTERO, "the capsule ended before its command could start");
}

static int order_start(struct capsule *capsule, const char *cwd, struct fault *fault)
{
    Portero__StartCapsule order = PORTERO__START_CAPSULE__INIT;

    order.jail = capsule->number;
    order.authority = capsule->authority;
    order.placeholders = capsule->placeholders.items;
    order.n_placeholders = capsule->placeholders.count;
    order.cwd = (char *)cwd;
    return launcher_connect(ORDER(start_capsule, START_CAPSULE, &order), fault);
}

static struct capsule *start(const struct grant *grant, const struct grant_entry *jail_of,
                             const struct list *argv, const char *cwd, struct capsule_owner owner,
                             struct fault *fault)
{
    static const struct channel_type type = {.incoming = &portero__from_init__descriptor,
                                             .max_size = 16 * KIB,
                                             .max_fds = 4,
                                             .on_message = on_message,
                                             .on_close = on_close};
    struct capsule *capsule = xcalloc(1, sizeof(*capsule));
    struct capsule_private *own = xcalloc(1, sizeof(*own));
    int result = core.run.ending ? fail(fault, "the run is ending") : 0;

    *capsule = (struct capsule){.run = &core.run,
                                .id = ++last_id,
                                .grant = grant,
                                .number = grant->number + (jail_of ? jail_of->index + 1 : 0),
                                .jail_of = jail_of,
                                .socket_table = -1,
                                .calls = -1,
                                .notifications = -1,
                                .owner = owner,
                                .private = own};
    *own =
        (struct capsule_private){.capsule = capsule, .references = 1, .root = -1, .init_pidfd = -1};
    STAILQ_INIT(&own->dials);
    own->argv = list_copy(argv->items, argv->count);
    EACH_PART (part)
        if (result == 0 && (*part)->prepare)
            result = (*part)->prepare(capsule, fault);

    int socket = result < 0 ? -1 : order_start(capsule, cwd, fault);
    if (socket < 0) {
        discard(capsule);
        return NULL;
    }
    own->init = channel_new(core.run.base, socket, &type, capsule);
    LIST_INSERT_HEAD(&capsules, own, link);
    return capsule;
}

struct capsule *capsule_start_jail(const struct grant_entry *entry, const struct list *argv,
                                   const char *cwd, struct capsule_owner owner, struct fault *fault)
{
    if (!is_revoked(&core.state, entry->name))
        return start(entry->jail, entry, argv, cwd, owner, fault);
    fault_set(fault, 0, "the tool was revoked");
    return NULL;
}

struct capsule *capsule_start_agent(const struct grant *grant, const struct list *argv,
                                    struct capsule_owner owner, struct fault *fault)
{
    return start(grant, NULL, argv, grant->site.cwd, owner, fault);
}
