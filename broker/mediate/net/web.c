/* The proxy's life. It starts when a capsule first knocks at a door or a call needs it, so a run
 * that stays off the network never pays for it, and it starts again if it dies. */
#include "broker/mediate/net/web.h"

#include <poll.h>

#include "broker/core/worker.h"

enum {
    MAX_EARLY_DEATHS = 5,
    EARLY_MS = 10 * 1000,
};

#define OWN_IDS (UINT64_C(1) << 63)

uint64_t web_new_id(struct run *run)
{
    return OWN_IDS | ++run->web->last_id;
}

void web_send(struct run *run, const Portero__ToProxy *message, const int *fds, size_t fd_count)
{
    if (run->web->proxy.channel)
        batch_add(&run->web->proxy, &message->base, fds, fd_count);
}

static struct guest *find_guest(struct run *run, uint32_t capsule_id)
{
    struct guest *guest;

    LIST_FOREACH (guest, &run->web->guests, link)
        if (guest->identity.id == capsule_id)
            break;
    return guest;
}

static struct guest *need_guest(struct run *run, uint32_t capsule_id)
{
    struct guest *guest = find_guest(run, capsule_id);
    const struct capsule *capsule = guest ? NULL : capsule_find(run, capsule_id);

    if (capsule) {
        guest = xcalloc(1, sizeof(*guest));
        guest->identity = (struct capsule){
            .run = run, .id = capsule->id, .grant = capsule->grant, .jail_of = capsule->jail_of};
        LIST_INSERT_HEAD(&run->web->guests, guest, link);
    }
    return guest;
}

struct guest *web_guest(struct run *run, uint32_t capsule_id)
{
    struct guest *guest = need_guest(run, capsule_id);

    if (guest)
        guest->introduced = true;
    return guest;
}

static void stop_watching(struct guest *guest)
{
    while (guest->watch_count)
        event_free(guest->watches[--guest->watch_count]);
    free(take_pointer(&guest->watches));
}

static void hand_over_doors(struct capsule *capsule)
{
    static const Portero__ProxyDoor__Kind kinds[] = {
        [DOOR_PROXY] = PORTERO__PROXY_DOOR__KIND__PROXY,
        [DOOR_WEB] = PORTERO__PROXY_DOOR__KIND__WEB,
        [DOOR_TUNNEL] = PORTERO__PROXY_DOOR__KIND__TUNNEL,
        [DOOR_NAMES] = PORTERO__PROXY_DOOR__KIND__NAMES,
    };
    struct guest *guest = web_guest(capsule->run, capsule->id);
    struct fault fault;

    stop_watching(guest);
    if (web_need_proxy(capsule->run, &fault) < 0) {
        run_end(capsule->run, EXIT_PORTERO, fault.text);
        return;
    }
    guest->handed_over = true;
    for (const struct door *at = capsule->doors; at < capsule->doors + capsule->door_count; at++) {
        Portero__ProxyDoor door = PORTERO__PROXY_DOOR__INIT;
        Portero__ToProxy message = PORTERO__TO_PROXY__INIT;

        door.kind = kinds[at->kind];
        door.capsule = capsule->id;
        door.address = at->address;
        door.port = at->port;
        door.target = at->target;
        message.body_case = PORTERO__TO_PROXY__BODY_DOOR;
        message.door = &door;
        web_send(capsule->run, &message, (int[]){at->listener, capsule->socket_table},
                 at->kind == DOOR_PROXY && capsule->socket_table >= 0 ? 2 : 1);
    }
}

static void on_knock(int listener UNUSED, short what UNUSED, void *capsule)
{
    hand_over_doors(capsule);
}

static void watch_doors(struct capsule *capsule)
{
    struct guest *guest = need_guest(capsule->run, capsule->id);

    guest->handed_over = false;
    for (size_t i = 0; i < capsule->door_count; i++) {
        struct event *watch =
            event_new(capsule->run->base, capsule->doors[i].listener, EV_READ, on_knock, capsule);

        if (!watch || event_add(watch, NULL) < 0)
            die("cannot watch a listener");
        *APPEND(guest->watches, guest->watch_count) = watch;
    }
}

static void lose_proxy(struct run *run, const char *why)
{
    struct web *web = run->web;
    struct guest *guest;

    batch_close(&web->proxy);
    web->told_to_finish = false;
    flows_drop(run, why);
    LIST_FOREACH (guest, &web->guests, link) {
        struct capsule *capsule = capsule_find(run, guest->identity.id);
        if (capsule && guest->handed_over)
            watch_doors(capsule);
    }
    for (unsigned owed = web->cuts_owed; owed; owed--) {
        web->cuts_owed--;
        run_cut_done(run);
    }
}

static void on_close(void *owner, const char *problem)
{
    struct run *run = owner;
    struct web *web = run->web;

    /* One that merely broke the protocol may live on, with connections that can no longer be cut.
     */
    web->early_deaths = clock_steady_ms() - web->started_ms < EARLY_MS ? web->early_deaths + 1 : 0;
    if (problem || web->early_deaths >= MAX_EARLY_DEATHS)
        run_end(run, EXIT_PORTERO, problem ? "the proxy failed" : "the proxy keeps failing");
    else
        run_notice(run, "the proxy ended, and open connections with it; it starts again on demand");
    lose_proxy(run, "the proxy ended");
}

static void take(struct run *run, const Portero__FromProxy *message)
{

    switch (message->body_case) {
    case PORTERO__FROM_PROXY__BODY_ASK:
        if (!(message->ask->id & OWN_IDS) && web_take_ask(run, message->ask))
            return;
        break;
    case PORTERO__FROM_PROXY__BODY_PROGRESS:
        flow_take_progress(run, message->progress);
        return;
    case PORTERO__FROM_PROXY__BODY_CUT_DONE:
        if (!run->web->cuts_owed)
            break;
        run->web->cuts_owed--;
        run_cut_done(run);
        return;
    case PORTERO__FROM_PROXY__BODY_FINISHED:
        if (!run->web->told_to_finish)
            break;
        lose_proxy(run, "the run ended");
        return;
    default:
        break;
    }
    on_close(run, "it broke the protocol");
}

static void on_message(void *owner, const void *incoming, struct wire_fds *fds UNUSED)
{
    struct run *run = owner;
    const Portero__FromProxyBatch *batch = incoming;

    for (size_t i = 0; i < batch->n_items && run->web->proxy.channel; i++)
        take(run, batch->items[i]);
}

int web_need_proxy(struct run *run, struct fault *fault)
{
    static const struct channel_type from_proxy = {
        .incoming = &portero__from_proxy_batch__descriptor,
        .max_size = 4 * MIB,
        .on_message = on_message,
        .on_close = on_close,
    };
    Portero__ProxySetup setup = PORTERO__PROXY_SETUP__INIT;
    Portero__ToProxy message = PORTERO__TO_PROXY__INIT;
    struct web *web = run->web;

    if (web->proxy.channel)
        return 0;
    if (authority_load(run, fault) < 0)
        return -1;
    AUTO_CLOSE int marks = secrets_open_marks(run, fault);
    int socket = marks < 0 ? -1 : worker_start(run, WORKER_PROXY, fault);
    if (socket < 0)
        return -1;
    batch_open(&web->proxy, run->base, socket, &from_proxy, run);
    web->started_ms = clock_steady_ms();
    setup.authority = (char *)buf_text(&web->authority);
    setup.cacert = run->launch->cacert;
    setup.proxy_variables = run->launch->proxy_variables;
    setup.n_proxy_variables = run->system ? 0 : run->launch->n_proxy_variables;
    message.body_case = PORTERO__TO_PROXY__BODY_SETUP;
    message.setup = &setup;
    channel_send(web->proxy.channel, &message.base, &marks, 1);
    return 0;
}

static int start(struct run *run, struct fault *fault)
{
    run->web = xcalloc(1, sizeof(*run->web));
    run->web->authority = BUF(64 * KIB);
    return listen_bind(run, fault);
}

static void capsule_up(struct capsule *capsule)
{
    if (capsule->door_count)
        watch_doors(capsule);
    listen_watch(capsule->run);
}

static bool was_knocked_at(const struct capsule *capsule)
{
    for (size_t i = 0; i < capsule->door_count; i++)
        if (poll(&(struct pollfd){.fd = capsule->doors[i].listener, .events = POLLIN}, 1, 0) > 0)
            return true;
    return false;
}

static void capsule_down(struct capsule *capsule)
{
    struct run *run = capsule->run;
    struct guest *guest = run->web ? find_guest(run, capsule->id) : NULL;
    Portero__ToProxy message = PORTERO__TO_PROXY__INIT;

    if (!guest)
        return;
    if (guest->watch_count && was_knocked_at(capsule))
        hand_over_doors(capsule);
    stop_watching(guest);
    message.body_case = PORTERO__TO_PROXY__BODY_CLOSE_DOORS;
    message.close_doors = capsule->id;
    if (guest->handed_over)
        web_send(run, &message, NULL, 0);
    guest->handed_over = false;
    if (!guest->introduced) {
        LIST_REMOVE(guest, link);
        free(guest);
    }
}

static void cut(struct run *run, enum cut why)
{
    Portero__ProxyCut which = PORTERO__PROXY_CUT__INIT;
    Portero__ToProxy message = PORTERO__TO_PROXY__INIT;

    flows_cut(run, why, &which);
    if (!run->web->proxy.channel) {
        run_cut_done(run);
        return;
    }
    run->web->cuts_owed++;
    message.body_case = PORTERO__TO_PROXY__BODY_CUT;
    message.cut = &which;
    web_send(run, &message, NULL, 0);
    free(which.ids);
}

static bool finish(struct run *run)
{
    Portero__ToProxy message = PORTERO__TO_PROXY__INIT;
    struct web *web = run->web;

    if (!web)
        return false;
    listen_watch(run);
    if (web->proxy.channel && !web->told_to_finish) {
        web->told_to_finish = true;
        message.body_case = PORTERO__TO_PROXY__BODY_FINISH;
        web_send(run, &message, NULL, 0);
    }
    if (!web->proxy.channel)
        flows_drop(run, "the run ended");
    return web->proxy.channel || web->flow_count;
}

const struct part web_part = {
    .start = start,
    .prepare = authority_add_trust,
    .capsule_up = capsule_up,
    .capsule_down = capsule_down,
    .cut = cut,
    .finish = finish,
};
