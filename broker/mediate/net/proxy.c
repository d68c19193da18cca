/* The proxy's life. It starts when a capsule first connects to a listener or a call needs it, so a
 * run that stays off the network never pays for it, and it starts again if it dies. */
#include "broker/mediate/net/net.h"
#include "broker/secrets/authority.h"

#include <poll.h>

#include "broker/shared/batch.h"

enum {
    MAX_EARLY_DEATHS = 5,
    EARLY_MS = 10 * 1000,
    MAX_ENDED_CLIENTS = 1024,
};

#define OWN_IDS (UINT64_C(1) << 63)

/* A capsule. The proxy may still speak of it for a while after its end. */
struct client {
    TAILQ_ENTRY(client) link;
    struct capsule *capsule;
    struct event **watches; /* one for each listener, while the proxy does not have them */
    size_t watch_count;
    size_t handed_over; /* how many of the listeners the proxy has */
};

static const struct run *this_run;
static struct buf authority = {.limit = 64 * KIB}; /* PEM: the certificate, then its key */
static struct batch proxy;
static int64_t started_ms;
static unsigned early_deaths, cuts_owed;
static bool told_to_finish;
static TAILQ_HEAD(, client) clients = TAILQ_HEAD_INITIALIZER(clients);
static size_t ended_count;

uint64_t proxy_new_id(void)
{
    static uint64_t last;
    return OWN_IDS | ++last;
}

void proxy_send(const Portero__ToProxy *message, const int *fds, size_t fd_count)
{
    if (proxy.channel)
        batch_add(&proxy, &message->base, fds, fd_count);
}

static struct client *find_client(uint32_t id)
{
    struct client *client;

    TAILQ_FOREACH (client, &clients, link)
        if (client->capsule->id == id)
            break;
    return client;
}

struct capsule *proxy_find_capsule(uint32_t id)
{
    const struct client *client = find_client(id);
    return client ? client->capsule : NULL;
}

static void forget_oldest_ended(void)
{
    struct client *client = TAILQ_FIRST(&clients);

    while (!client->capsule->ended)
        client = TAILQ_NEXT(client, link);
    TAILQ_REMOVE(&clients, client, link);
    capsule_unref(client->capsule);
    free(client);
    ended_count--;
}

static void stop_watching(struct client *client)
{
    while (client->watches && client->watch_count)
        event_free(client->watches[--client->watch_count]);
    free(take_pointer(&client->watches));
}

static void hand_over_listeners(int fd UNUSED, short what UNUSED, void *argument)
{
    struct client *client = argument;
    const struct capsule *capsule = client->capsule;
    struct fault fault;

    stop_watching(client);
    if (proxy_need(&fault) < 0) {
        run_end(EXIT_PORTERO, fault.text);
        return;
    }
    while (client->handed_over < capsule->listener_count) {
        const struct listener *own = &capsule->listeners[client->handed_over++];
        Portero__ProxyListener listener = PORTERO__PROXY_LISTENER__INIT;
        bool with_table =
            own->kind == PORTERO__PROXY_LISTENER__KIND__PROXY && capsule->socket_table >= 0;

        listener.kind = own->kind;
        listener.capsule = capsule->id;
        listener.address = own->address;
        listener.port = own->port;
        listener.target = own->target;
        proxy_send(TO_PROXY(listener, LISTENER, &listener),
                   (int[]){own->socket, capsule->socket_table}, with_table ? 2 : 1);
    }
}

void proxy_add_listener(struct capsule *agent)
{
    hand_over_listeners(-1, 0, find_client(agent->id));
}

static void watch_listeners(struct client *client)
{
    client->handed_over = 0;
    for (size_t i = 0; i < client->capsule->listener_count; i++)
        *APPEND(client->watches, client->watch_count) = run_watch(
            client->capsule->listeners[i].socket, EV_READ, hand_over_listeners, client, 0);
}

static void lose_proxy(const char *why)
{
    struct client *client;

    batch_close(&proxy);
    told_to_finish = false;
    flows_drop(why);
    TAILQ_FOREACH (client, &clients, link)
        if (client->handed_over)
            watch_listeners(client);
    for (; cuts_owed; cuts_owed--)
        cut_done();
}

/* One that only broke the protocol may live on, with connections that can no longer be cut. */
static void on_close(void *owner UNUSED, const char *problem)
{
    early_deaths = clock_steady_ms() - started_ms < EARLY_MS ? early_deaths + 1 : 0;
    if (problem || early_deaths >= MAX_EARLY_DEATHS)
        run_end(EXIT_PORTERO, problem ? "the proxy failed" : "the proxy keeps failing");
    else
        run_notice("the proxy ended, and open connections with it; it starts again on demand");
    lose_proxy("the proxy ended");
    transcript_drop();
}

static void take(const Portero__FromProxy *message)
{
    Portero__FromProxy__BodyCase what = message->body_case;

    if (what == PORTERO__FROM_PROXY__BODY_PROGRESS) {
        flow_take_progress(message->progress);
    } else if (what == PORTERO__FROM_PROXY__BODY_CUT_DONE && cuts_owed) {
        cuts_owed--;
        cut_done();
    } else if (what == PORTERO__FROM_PROXY__BODY_FINISHED && told_to_finish) {
        lose_proxy("the run ended");
    } else if (what != PORTERO__FROM_PROXY__BODY_ASK || message->ask->id & OWN_IDS ||
               !web_take_ask(message->ask)) {
        on_close(NULL, "it broke the protocol");
    }
}

static void on_message(void *owner UNUSED, const void *incoming, struct wire_fds *fds UNUSED)
{
    const Portero__FromProxyBatch *batch = incoming;

    for (size_t i = 0; i < batch->n_items && proxy.channel; i++)
        take(batch->items[i]);
}

int proxy_need(struct fault *fault)
{
    static const struct channel_type from_proxy = {
        .incoming = &portero__from_proxy_batch__descriptor,
        .max_size = 12 * MIB,
        .on_message = on_message,
        .on_close = on_close,
    };
    const Portero__Launch *launch = this_run->launch;
    Portero__ProxySetup setup = PORTERO__PROXY_SETUP__INIT;

    if (proxy.channel)
        return 0;
    AUTO_CLOSE int marks = secrets_open_marks(fault);
    int socket = marks < 0 ? -1 : worker_start(WORKER_PROXY, fault);
    if (socket < 0)
        return -1;
    batch_open(&proxy, this_run->base, socket, &from_proxy, NULL);
    started_ms = clock_steady_ms();
    setup.authority = (char *)buf_text(&authority);
    setup.cacert = launch->cacert;
    setup.proxy_variables = launch->proxy_variables;
    setup.n_proxy_variables = this_run->system ? 0 : launch->n_proxy_variables;
    channel_send(proxy.channel, &TO_PROXY(setup, SETUP, &setup)->base, &marks, 1);
    return 0;
}

static int start(const struct run *run, struct fault *fault)
{
    this_run = run;
    return listen_bind(run, fault);
}

/* The agent's capsule comes first, and before the loop, so only then can the CA take a wait. */
static int prepare(struct capsule *capsule, struct fault *fault)
{
    static char *certificate;

    if (!certificate) {
        if (authority_load(this_run, &authority, fault) < 0)
            return -1;
        const char *pem = buf_text(&authority); /* the launcher must not get the key */
        certificate =
            xstrndup(pem, (size_t)(strstr(pem, CERTIFICATE_END) - pem) + strlen(CERTIFICATE_END));
    }
    capsule->authority = certificate;
    return 0;
}

static void capsule_up(struct capsule *capsule)
{
    struct client *client = xcalloc(1, sizeof(*client));

    client->capsule = capsule_ref(capsule);
    TAILQ_INSERT_TAIL(&clients, client, link);
    watch_listeners(client);
    if (!capsule->number)
        listen_serve(capsule);
}

static bool has_waiting_connection(const struct capsule *capsule)
{
    for (size_t i = 0; i < capsule->listener_count; i++)
        if (poll(&(struct pollfd){.fd = capsule->listeners[i].socket, .events = POLLIN}, 1, 0) > 0)
            return true;
    return false;
}

static void capsule_down(struct capsule *capsule)
{
    struct client *client = find_client(capsule->id);

    if (!capsule->number)
        listen_serve(NULL);
    if (client->watch_count && has_waiting_connection(capsule))
        hand_over_listeners(-1, 0, client);
    stop_watching(client);
    if (client->handed_over)
        proxy_send(TO_PROXY(close_listeners, CLOSE_LISTENERS, capsule->id), NULL, 0);
    client->handed_over = 0;
    if (++ended_count > MAX_ENDED_CLIENTS)
        forget_oldest_ended();
}

/* Even with no flow to cut, the proxy must close the connections that it keeps alive. */
static void narrowed(void)
{
    Portero__ProxyCut which = PORTERO__PROXY_CUT__INIT;

    flows_take_cuts(&which);
    which.private_read = this_run->state->private_read;
    if (proxy.channel) {
        cuts_owed++;
        cut_begin();
        proxy_send(TO_PROXY(cut, CUT, &which), NULL, 0);
    }
    free(which.ids);
}

static bool finish(void)
{
    if (proxy.channel && !told_to_finish) {
        told_to_finish = true;
        proxy_send(TO_PROXY(finish, FINISH, true), NULL, 0);
    }
    if (!proxy.channel)
        flows_drop("the run ended");
    return proxy.channel || flow_count() || transcript_is_open();
}

const struct part net_part = {
    .start = start,
    .prepare = prepare,
    .capsule_up = capsule_up,
    .capsule_down = capsule_down,
    .narrowed = narrowed,
    .finish = finish,
};
