/* net.listen: a port of the agent's capsule, published on the host's loopback. Each connection is
 * an attempt of its own, since it is a way out as much as a way in. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "broker/mediate/net/net.h"

enum {
    MAX_ARRIVING = 128 /* further ones wait in the listener's queue */
};

static struct published {
    struct port port;
    struct event *event;
} * *published;
static size_t published_count, arriving;
static struct capsule *agent;

static void watch(void)
{
    for (size_t i = 0; i < published_count; i++)
        if (!agent || arriving >= MAX_ARRIVING)
            event_del(published[i]->event);
        else
            event_add(published[i]->event, NULL);
}

void listen_serve(struct capsule *capsule)
{
    agent = capsule;
    watch();
}

static void arrive(void)
{
    arriving--;
    watch();
}

static void on_dialled(void *context, int socket)
{
    struct flow *flow = context;
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;
    AUTO_CLOSE int inside = socket;
    struct fault fault;

    arrive();
    if (inside < 0) {
        flow_end(flow, "nothing listens on that port in the capsule");
    } else if (!attempt_may_act(flow->attempt) || flow->attempt->run->ending) {
        flow_end(flow, "it was cut");
    } else if (proxy_need(&fault) < 0) {
        flow_end(flow, fault.text);
    } else {
        net_join(flow, &verdict, inside, flow->socket);
        close_fd(&flow->socket);
    }
}

static void on_settled(struct attempt *attempt)
{
    struct flow *flow = (struct flow *)attempt;

    flow->state = FLOW_DIALLING;
    if (!attempt_may_act(attempt)) {
        arrive();
        flow_free(flow);
    } else if (!attempt->capsule->ended) {
        capsule_dial(attempt->capsule, flow->port, on_dialled, flow);
    } else {
        on_dialled(flow, -1);
    }
}

static void on_connection(int listener, short what UNUSED, void *argument)
{
    uint16_t port = ((const struct published *)argument)->port.inside;
    AUTO_FREE char *digits = xformat("%u", port);
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (socket < 0)
        return;
    struct flow *flow = flow_new(agent, proxy_new_id(), NULL);
    request_parse(&flow->own.request, "net.listen", &digits, 1, "/", "/");
    flow->socket = socket;
    flow->port = port;
    flow->own.on_settled = on_settled;
    arriving++;
    watch();
    attempt_submit(flow->attempt);
}

/* Returns the socket. A *port of 0 becomes a free one. */
static int listen_on(uint16_t *port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(*port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) < 0)
        return -1;
    *port = ntohs(address.sin_port);
    return take_fd(&fd);
}

static int publish(const struct run *run, struct port port, struct fault *fault)
{
    uint16_t host = port.host ? port.host : port.inside;

    for (size_t i = 0; i < published_count; i++)
        if (published[i]->port.inside == port.inside &&
            (!port.host || published[i]->port.host == port.host))
            return 0;
    /* Whoever answers on the console's origin could take its token from an open tab. */
    if (net_is_console_port(run, host))
        return fail(fault, "net.listen: port %u belongs to Portero's console; choose another",
                    host);

    int fd = listen_on(&host), cause = errno;
    if (fd < 0 && !port.host && (fd = listen_on(&port.host)) >= 0)
        run_notice("port %u is published at 127.0.0.1:%u, since the host's own cannot be used: %s",
                   port.inside, port.host, strerror(cause));
    if (fd < 0)
        return fail(fault,
                    "net.listen: cannot publish 127.0.0.1:%u: %s; free it, or choose another", host,
                    strerror(errno));

    struct published *added = *APPEND(published, published_count) = xcalloc(1, sizeof(*added));
    *added = (struct published){port, run_watch(fd, EV_READ | EV_PERSIST, on_connection, added, 0)};
    watch();
    return 0;
}

/* Fixed ports come first, so that none loses its place to one that is free to move. */
int listen_bind(const struct run *run, struct fault *fault)
{
    const struct grant *grant = run->grant;

    for (int fixed = 1; fixed >= 0 && !tool_listed(&grant->never, "net.listen"); fixed--)
        for (size_t i = 0; i < grant->entry_count; i++)
            for (size_t j = 0; j < grant->entries[i].port_count; j++)
                if ((grant->entries[i].ports[j].host != 0) == fixed &&
                    publish(run, grant->entries[i].ports[j], fault) < 0)
                    return -1;
    return 0;
}

/* It is in force from the start of the run, and takes no calls. */
const struct handler net_listen_handler = {0};
