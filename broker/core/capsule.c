/* A capsule's life as the broker sees it, through the socket to its init. Init starts out as
 * Portero's own code, but shares a sandbox with the agent, so once the command runs it is believed
 * only about its own capsule. */
#include "broker/core/capsule.h"

#include <signal.h>

#include "broker/core/environment.h"
#include "broker/core/launcher_link.h"
#include "broker/main/tables.h"
#include "broker/mediate/net/listeners.h"
#include "broker/observe/witness/witness.h"
#include "proto/channel.h"
#include "proto/path.h"

enum {
    KILLED = 128 + SIGKILL
};

struct dial {
    STAILQ_ENTRY(dial) link;
    void (*done)(void *context, int socket);
    void *context;
};

struct capsule_inner {
    struct channel *init;
    struct calls *calls;
    struct witness *witness;
    STAILQ_HEAD(, dial) dials;
    bool up, started, killed;
};

static void tell_init(struct capsule *capsule, Portero__ToInit *order)
{
    channel_send(capsule->inner->init, &order->base, NULL, 0);
}

void capsule_signal(struct capsule *capsule, int number)
{
    Portero__ToInit order = PORTERO__TO_INIT__INIT;

    order.body_case = PORTERO__TO_INIT__BODY_SIGNAL;
    order.signal = number;
    /* Nothing is there yet to catch it, and it would have ended the command. */
    if (!capsule->inner->up && (number == SIGTERM || number == SIGINT || number == SIGHUP))
        run_end(capsule->run, 128 + number, NULL);
    else
        tell_init(capsule, &order);
}

void capsule_kill(struct capsule *capsule)
{
    capsule->inner->killed = true;
    capsule_signal(capsule, SIGKILL);
}

void capsule_dial(struct capsule *capsule, uint16_t port, void (*done)(void *context, int socket),
                  void *context)
{
    Portero__ToInit order = PORTERO__TO_INIT__INIT;
    struct dial *dial = xcalloc(1, sizeof(*dial));

    *dial = (struct dial){.done = done, .context = context};
    STAILQ_INSERT_TAIL(&capsule->inner->dials, dial, link);
    order.body_case = PORTERO__TO_INIT__BODY_DIAL;
    order.dial = port;
    tell_init(capsule, &order);
}

static void end_dial(struct capsule *capsule, int socket)
{
    AUTO_FREE struct dial *dial = STAILQ_FIRST(&capsule->inner->dials);

    STAILQ_REMOVE_HEAD(&capsule->inner->dials, link);
    dial->done(dial->context, socket);
}

struct capsule *capsule_find(struct run *run, uint32_t id)
{
    struct capsule *capsule;

    LIST_FOREACH (capsule, &run->capsules, link)
        if (capsule->id == id)
            return capsule;
    return NULL;
}

uint32_t capsule_jail_number(const struct capsule *capsule)
{
    return capsule->jail_of ? (uint32_t)capsule->jail_of->index + 1 : 0;
}

static void capsule_free(struct capsule *capsule)
{
    channel_free(capsule->inner->init);
    doors_free(capsule);
    close_fd(&capsule->root);
    close_fd(&capsule->socket_table);
    list_free(&capsule->argv);
    list_free(&capsule->environment);
    buf_free(&capsule->trusted_certificates);
    free(capsule->cwd);
    free(capsule->inner);
    free(capsule);
}

static void capsule_end(struct capsule *capsule, int status, const char *error)
{
    struct capsule_inner *inner = capsule->inner;

    calls_close(inner->calls);
    witness_close(inner->witness);
    while (!STAILQ_EMPTY(&inner->dials))
        end_dial(capsule, -1);
    for (const struct part *const *part = parts; inner->up && *part; part++)
        if ((*part)->capsule_down)
            (*part)->capsule_down(capsule);
    LIST_REMOVE(capsule, link);
    capsule->owner.on_exit(capsule, status, error);
    capsule_free(capsule);
}

static void send_command(struct capsule *capsule)
{
    const struct run *run = capsule->run;
    Portero__Streams streams = PORTERO__STREAMS__INIT;
    Portero__Command command = PORTERO__COMMAND__INIT;
    Portero__ToInit order = PORTERO__TO_INIT__INIT;

    streams.two_way = capsule->jail_of && capsule->jail_of->tool == TOOL_MCP;
    command.argv = capsule->argv.items;
    command.n_argv = capsule->argv.count;
    command.environment = capsule->environment.items;
    command.n_environment = capsule->environment.count;
    command.cwd = capsule->cwd;
    command.streams = capsule->jail_of ? &streams : run->launch->streams;
    command.umask = run->launch->umask;
    command.max_processes = run->launcher->ready->max_processes;
    order.body_case = PORTERO__TO_INIT__BODY_COMMAND;
    order.command = &command;
    tell_init(capsule, &order);
}

static void on_up(struct capsule *capsule, struct wire_fds *fds)
{
    struct capsule_inner *inner = capsule->inner;

    inner->up = true;
    if (!inner->killed)
        send_command(capsule);
    capsule->root = wire_fds_take(fds, 0);
    inner->calls = calls_open(capsule, wire_fds_take(fds, 1));
    if (fds->count > 2)
        inner->witness = witness_open(capsule, wire_fds_take(fds, 2));
    for (const struct part *const *part = parts; *part; part++)
        if ((*part)->capsule_up)
            (*part)->capsule_up(capsule);
}

static void tell_caller(struct capsule *capsule, Portero__ToCaller__BodyCase what,
                        const struct wire_fds *fds)
{
    Portero__ToCaller message = PORTERO__TO_CALLER__INIT;

    message.body_case = what;
    if (what == PORTERO__TO_CALLER__BODY_STARTED)
        message.started = capsule->run->id;
    channel_send(capsule->run->to_caller, &message.base, fds->fd, fds->count);
}

static void on_started(struct capsule *capsule, struct wire_fds *fds)
{
    capsule->inner->started = true;
    if (!capsule->jail_of)
        tell_caller(capsule, PORTERO__TO_CALLER__BODY_STARTED, fds);
    else
        capsule->owner.on_start(
            capsule, (int[]){wire_fds_take(fds, 0), wire_fds_take(fds, 1), wire_fds_take(fds, 2)});
}

static void on_message(void *argument, const void *message, struct wire_fds *fds)
{
    struct capsule *capsule = argument;
    const struct capsule_inner *inner = capsule->inner;
    const Portero__FromInit *said = message;
    Portero__FromInit__BodyCase what = said->body_case;

    if (what == PORTERO__FROM_INIT__BODY_DOOR && !inner->up && said->door < capsule->door_count)
        capsule->doors[said->door].listener = wire_fds_take(fds, 0);
    else if (what == PORTERO__FROM_INIT__BODY_SOCKET_TABLE && capsule->socket_table < 0)
        capsule->socket_table = wire_fds_take(fds, 0);
    else if (what == PORTERO__FROM_INIT__BODY_UP && !inner->up && fds->count >= 2)
        on_up(capsule, fds);
    else if (what == PORTERO__FROM_INIT__BODY_FAILED && !inner->up)
        capsule_end(capsule, EXIT_PORTERO, said->failed);
    else if (what == PORTERO__FROM_INIT__BODY_STARTED && inner->up && !inner->started)
        on_started(capsule, fds);
    else if (what == PORTERO__FROM_INIT__BODY_STOPPED && !capsule->jail_of)
        tell_caller(capsule, PORTERO__TO_CALLER__BODY_STOPPED, &(struct wire_fds){0});
    else if (what == PORTERO__FROM_INIT__BODY_DIALLED && !STAILQ_EMPTY(&inner->dials))
        end_dial(capsule, wire_fds_take(fds, 0));
    else if (what == PORTERO__FROM_INIT__BODY_EXITED)
        capsule_end(capsule, said->exited & 0xff, NULL);
}

static void on_close(void *argument, const char *problem UNUSED)
{
    struct capsule *capsule = argument;

    if (capsule->inner->started)
        capsule_end(capsule, KILLED, NULL);
    else
        capsule_end(capsule, EXIT_PORTERO, "the capsule ended before its command could start");
}

static const struct channel_type init_channel = {
    .incoming = &portero__from_init__descriptor,
    .max_size = 16 * KIB,
    .max_fds = 4,
    .on_message = on_message,
    .on_close = on_close,
};

static int order_start(struct capsule *capsule, const struct buf *hosts, struct fault *fault)
{
    Portero__StartCapsule order = PORTERO__START_CAPSULE__INIT;
    AUTO_FREE Portero__Door *doors = xcalloc(capsule->door_count, sizeof(*doors));
    AUTO_FREE Portero__Door **pointers = xcalloc(capsule->door_count, sizeof(*pointers));

    for (size_t i = 0; i < capsule->door_count; i++) {
        portero__door__init(pointers[i] = &doors[i]);
        doors[i].address = capsule->doors[i].address;
        doors[i].port = capsule->doors[i].port;
        doors[i].datagrams = capsule->doors[i].kind == DOOR_NAMES;
    }
    order.jail = capsule_jail_number(capsule);
    order.doors = pointers;
    order.n_doors = capsule->door_count;
    order.hosts = (char *)buf_text(hosts);
    order.certificates = (ProtobufCBinaryData){capsule->trusted_certificates.length,
                                               capsule->trusted_certificates.data};
    order.cwd = capsule->cwd;
    return launcher_connect(capsule->run, ORDER(start_capsule, START_CAPSULE, &order), fault);
}

/* Takes the capsule, whose argv is set. */
static struct capsule *start(struct capsule *capsule, struct fault *fault)
{
    struct run *run = capsule->run;
    AUTO_BUF struct buf hosts = BUF(MIB);
    int result = 0;

    capsule->id = ++run->capsules_started;
    capsule->root = capsule->socket_table = -1;
    capsule->trusted_certificates = BUF(8 * MIB);
    capsule->inner = xcalloc(1, sizeof(*capsule->inner));
    STAILQ_INIT(&capsule->inner->dials);
    doors_plan(capsule, &hosts);
    environment_build(capsule);
    for (const struct part *const *part = parts; result == 0 && *part; part++)
        if ((*part)->prepare)
            result = (*part)->prepare(capsule, fault);

    int socket = result < 0 ? -1 : order_start(capsule, &hosts, fault);
    if (socket < 0) {
        capsule_free(capsule);
        return NULL;
    }
    capsule->inner->init = channel_new(run->base, socket, &init_channel, capsule);
    LIST_INSERT_HEAD(&run->capsules, capsule, link);
    return capsule;
}

struct capsule *capsule_start_agent(struct run *run, struct capsule_owner owner,
                                    struct fault *fault)
{
    struct capsule *capsule = xcalloc(1, sizeof(*capsule));

    *capsule = (struct capsule){
        .run = run, .grant = run->grant, .cwd = xstrdup(run->launch->cwd), .owner = owner};
    for (size_t i = 0; i < run->launch->n_argv; i++)
        list_add(&capsule->argv, run->launch->argv[i]);
    return start(capsule, fault);
}

struct capsule *capsule_start_jail(struct run *run, const struct grant_entry *entry,
                                   char *const *argv, const char *cwd, struct capsule_owner owner,
                                   struct fault *fault)
{
    if (run->ending || entry->index >= run->grant->entry_count ||
        entry != &run->grant->entries[entry->index]) {
        fault_set(fault, 0, run->ending ? "the run is ending" : "a jail cannot start another");
        return NULL;
    }
    struct capsule *capsule = xcalloc(1, sizeof(*capsule));
    *capsule = (struct capsule){.run = run, .grant = entry->jail, .jail_of = entry, .owner = owner};
    /* The agent chooses the folder, so only one that the jail is meant to see will do. */
    capsule->cwd = path_clean(path_absolute(cwd ? cwd : ".", run->launch->cwd, NULL));
    if (decide_mount(entry->jail, capsule->cwd) == MOUNTED_NOT) {
        free(capsule->cwd);
        capsule->cwd = xstrdup(run->launch->cwd);
    }
    for (; *argv; argv++)
        list_add(&capsule->argv, *argv);
    return start(capsule, fault);
}
