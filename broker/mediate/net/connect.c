/* net.connect, and the way to any target. A stream is always relayed by the proxy, so neither a
 * host socket nor a descriptor sent over one ever reaches a capsule. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "broker/mediate/net/net.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

/* `portero serve` holds this file locked while it listens. */
static bool find_console(const struct run *run, uint32_t port)
{
    char name[32];

    snprintf(name, sizeof(name), "live/console-%u", port);
    AUTO_CLOSE int fd = openat(run->state_folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return port == CONSOLE_PORT || (fd < 0 ? errno != ENOENT : flock(fd, LOCK_SH | LOCK_NB) < 0);
}

/* Looked up once in a turn of the loop, which may decide many requests. */
bool net_is_console_port(const struct run *run, uint32_t port)
{
    static struct timeval last_turn;
    static uint32_t last_port;
    static bool is_console;
    struct timeval turn;

    event_base_gettimeofday_cached(run->base, &turn);
    if (last_port != port || memcmp(&last_turn, &turn, sizeof(turn)) != 0)
        is_console = find_console(run, port);
    last_turn = turn;
    last_port = port;
    return is_console;
}

static const char *socket_path(const struct attempt *attempt)
{
    const struct endpoint *endpoint = attempt->decision->endpoint;
    return endpoint && endpoint->socket.real ? endpoint->socket.real : attempt->request.path;
}

static bool is_own(const struct attempt *attempt)
{
    const struct run *run = attempt->run;
    struct route route;

    if (attempt->request.path)
        return path_below(socket_path(attempt), run->state_path) ||
               path_below(socket_path(attempt), CAPSULE_FOLDER);
    route_find(run->launch, &attempt->request.url, NULL, &route);
    return host_is_loopback(route.message.host) && net_is_console_port(run, route.message.port);
}

void net_refuse_own(struct attempt *attempt)
{
    if (!attempt_is_refused(attempt) && is_own(attempt))
        attempt_refuse(attempt, OUTCOME_FORBIDDEN, "Portero's own console and sockets (built-in)",
                       "no grant can reach them");
}

/* A second net, for the sockets of another state folder or of a daemon in an unusual place. */
static bool is_served_by_portero(int socket)
{
    AUTO_BUF struct buf name = BUF(KIB);
    struct ucred peer;
    char path[32];

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return true;
    snprintf(path, sizeof(path), "/proc/%d/comm", peer.pid);
    return read_file(AT_FDCWD, path, &name) == 0 && starts_with(buf_text(&name), "portero");
}

/* The path was resolved at the start, so a link on it now was put there since. */
static int connect_unix(const char *path, struct fault *fault)
{
    AUTO_CLOSE int fd = -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    rights_use(RIGHTS_CALLER);
    AUTO_CLOSE int place = open_resolved(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", place);
    if (place >= 0)
        fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int result = fd < 0 ? -1 : connect(fd, (struct sockaddr *)&address, sizeof(address));
    if (result < 0)
        fault_set(fault, errno, "cannot connect to unix:%s", path);
    rights_use(RIGHTS_OWN);

    if (result == 0 && is_served_by_portero(fd))
        return fail(fault, "unix:%s is one of Portero's own sockets", path);
    return result < 0 ? -1 : take_fd(&fd);
}

int net_find_way(struct flow *flow, Portero__Verdict *verdict, struct route *route, int *far,
                 struct fault *fault)
{
    const struct attempt *attempt = flow->attempt;
    const struct url *url = &attempt->request.url;
    const struct run *run = attempt->run;

    if (attempt->request.path)
        return (*far = connect_unix(socket_path(attempt), fault)) < 0 ? -1 : 0;
    route_find(run->launch, url, attempt->decision->entry, route);
    route->message.not_this_machine = net_is_console_port(run, route->message.port);
    /* psql and ssh would not use a company proxy outside a capsule either. On a console's port,
     * only a direct connection shows whether the name leads back here. */
    route->message.may_chain =
        (flow->may_chain || url->port == 443) && !route->message.not_this_machine;
    verdict->route = &route->message;
    return 0;
}

void net_join(struct flow *flow, Portero__Verdict *verdict, int near, int far)
{
    verdict->id = flow->id;
    verdict->action = PORTERO__VERDICT__ACTION__TUNNEL;
    verdict->capsule = flow->attempt->capsule->id;
    verdict->target = flow->attempt->request.target;
    proxy_send(TO_PROXY(join, JOIN, verdict), (int[]){near, far}, far < 0 ? 1 : 2);
    flow->state = FLOW_ACTING;
    flow->left = false;
}

bool net_prepare(struct call *call)
{
    attempt_decide(&call->attempt);
    net_refuse_own(&call->attempt);
    secrets_screen(&call->attempt);
    return true;
}

/* The call ends when the proxy reports the connection, so that a failure has its reason. */
static void act(struct call *call)
{
    struct flow *flow = flow_new(call->attempt.capsule, proxy_new_id(), call);
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;
    AUTO_CLOSE int far = -1;
    struct route route;
    struct fault fault;
    int ends[2];

    if (proxy_need(&fault) < 0 || net_find_way(flow, &verdict, &route, &far, &fault) < 0) {
        flow_end(flow, fault.text);
    } else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        flow_end(flow, "cannot make a socket");
    } else {
        flow->socket = ends[1];
        net_join(flow, &verdict, ends[0], far);
        close(ends[0]);
    }
}

const struct handler net_connect_handler = {.prepare = net_prepare, .act = act};
