/* net.listen: a port of the agent's capsule, published on the host's loopback. Each connection is
 * an attempt of its own, since it is a way out as much as a way in. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "broker/mediate/net/web.h"

enum {
    MAX_ARRIVING = 128 /* further ones wait in the listener's queue */
};

struct published {
    struct run *run;
    uint16_t port;
    struct event *event;
};

static void arrive(struct run *run)
{
    run->web->arriving--;
    listen_watch(run);
}

static void on_dialled(void *context, int socket)
{
    struct flow *flow = context;
    struct run *run = flow->attempt.run;
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;
    AUTO_CLOSE int inside = socket;
    struct fault fault;

    arrive(run);
    if (inside < 0) {
        flow_end(flow, "nothing listens on that port in the capsule");
    } else if (flow->doomed || run->ending) {
        flow_end(flow, "it was cut");
    } else if (web_need_proxy(run, &fault) < 0) {
        flow_end(flow, fault.text);
    } else {
        net_join(flow, &verdict, inside, flow->socket);
        close_fd(&flow->socket);
    }
}

static void on_settled(struct attempt *attempt)
{
    struct flow *flow = (struct flow *)attempt;
    struct capsule *capsule = capsule_find(attempt->run, attempt->capsule_id);

    flow->settled = true;
    if (!attempt_may_act(attempt)) {
        arrive(attempt->run);
        flow_free(flow);
    } else if (capsule) {
        capsule_dial(capsule, flow->port, on_dialled, flow);
    } else {
        on_dialled(flow, -1);
    }
}

static void on_connection(int listener, short what UNUSED, void *argument)
{
    const struct published *published = argument;
    struct run *run = published->run;
    AUTO_CLOSE int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    AUTO_FREE char *port = xformat("%u", published->port);

    if (socket < 0 || !run->agent)
        return;
    struct flow *flow = flow_new(web_guest(run, run->agent->id), web_new_id(run));
    request_parse(&flow->attempt.request, "net.listen", &port, 1, run->launch->cwd,
                  run->launch->home);
    flow->socket = take_fd(&socket);
    flow->port = published->port;
    flow->attempt.on_settled = on_settled;
    run->web->arriving++;
    listen_watch(run);
    attempt_submit(&flow->attempt);
}

void listen_watch(struct run *run)
{
    struct web *web = run->web;

    for (size_t i = 0; i < web->published_count; i++)
        if (run->ending || web->arriving >= MAX_ARRIVING)
            event_del(web->published[i]->event);
        else
            event_add(web->published[i]->event, NULL);
}

static int publish(struct run *run, uint16_t port, struct fault *fault)
{
    struct web *web = run->web;
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};

    for (size_t i = 0; i < web->published_count; i++)
        if (web->published[i]->port == port)
            return 0;
    /* Whoever answers on the console's origin could take its token from an open tab. */
    if (net_is_console_port(run, port))
        return fail(fault, "net.listen: port %u belongs to Portero's console; choose another",
                    port);

    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail(fault,
                    "net.listen: cannot publish 127.0.0.1:%u: %s; free it, or choose another", port,
                    strerror(errno));

    struct published *published = xcalloc(1, sizeof(*published));
    *published = (struct published){
        run, port,
        event_new(run->base, take_fd(&fd), EV_READ | EV_PERSIST, on_connection, published)};
    if (!published->event)
        die("out of memory");
    *APPEND(web->published, web->published_count) = published;
    return 0;
}

int listen_bind(struct run *run, struct fault *fault)
{
    const struct grant *grant = run->grant;
    int result = 0;

    for (size_t i = 0; i < grant->entry_count; i++)
        for (size_t j = 0; j < grant->entries[i].port_count && result == 0; j++)
            result = publish(run, grant->entries[i].ports[j], fault);
    return result;
}
