/* The listeners that a capsule gets, and the names and variables that lead to them. With these,
 * programs that know nothing of proxies, such as psql, ssh or an older Node, reach what is granted.
 */
#include "broker/mediate/net/net.h"
#include "broker/policy/match.h"
#include "proto/places.h"

/* Targets past this number are still reached through the proxy variables. */
enum {
    MAX_LISTENERS = 250,
    DNS_PORT = 53,
};

#define KIND(name) PORTERO__PROXY_LISTENER__KIND__##name
#define WEB_ADDRESS "127.80.0.1"

static struct planner {
    struct capsule *capsule;
    struct list names, addresses;
    size_t tunnel_names; /* they come first */
} agents;                /* kept, as a person can add hosts */

static bool lacks_listener(const struct capsule *capsule, const char *address, uint16_t port)
{
    for (size_t i = 0; i < capsule->listener_count; i++)
        if (capsule->listeners[i].kind != KIND(NAMES) && capsule->listeners[i].port == port &&
            equal(capsule->listeners[i].address, address))
            return false;
    return capsule->listener_count < MAX_LISTENERS;
}

static void add_listener(struct capsule *capsule, int kind, const char *address, uint16_t port,
                         const char *target)
{
    if (lacks_listener(capsule, address, port))
        *APPEND(capsule->listeners, capsule->listener_count) = (struct listener){
            kind, xstrdup(address), port, kind == KIND(NAMES), target ? xstrdup(target) : NULL, -1};
}

static const char *web_address(const char *host)
{
    return host_is_loopback(host) ? "127.0.0.1" : WEB_ADDRESS;
}

/* A tunnel is told apart by its address alone; web hosts name themselves, and can share one. */
static const char *address_for(struct planner *planner, const char *host, bool is_tunnel)
{
    if (host_is_address(host))
        return host_is_loopback(host) ? host : NULL;
    if (equal(host, "localhost"))
        return "127.0.0.1";
    for (size_t i = 0; i < planner->names.count; i++)
        if (equal(planner->names.items[i], host))
            return planner->addresses.items[i];
    if (planner->names.count >= MAX_LISTENERS)
        return NULL;

    char *address = is_tunnel && !host_is_loopback(host)
                        ? xformat("127.80.1.%zu", planner->names.count + 1)
                        : xstrdup(web_address(host));
    list_add(&planner->names, host);
    list_take(&planner->addresses, address);
    buf_format(&planner->capsule->hosts, "%s %s\n", address, host);
    return address;
}

static void add_listeners(struct planner *planner, const struct endpoint *endpoint, bool is_tunnel,
                          const char *address)
{
    const uint16_t ports[] = {endpoint->port ? endpoint->port : 80,
                              endpoint->port ? endpoint->port : 443};

    for (size_t i = 0; i < COUNT(ports); i++) {
        AUTO_FREE char *target =
            is_tunnel ? url_authority(&(struct url){.host = endpoint->host, .port = ports[i]})
                      : NULL;
        add_listener(planner->capsule, is_tunnel ? KIND(TUNNEL) : KIND(WEB), address, ports[i],
                     target);
    }
}

/* For web hosts that are not in /etc/hosts: listeners where the name server will send them, and at
 * the address of each tunnel's host among them. An endpoint without a host stands for all. */
static void plan_unlisted(struct planner *planner, const struct endpoint *endpoint)
{
    add_listeners(planner, endpoint, false,
                  endpoint->host ? web_address(endpoint->host) : WEB_ADDRESS);
    for (size_t i = 0; i < planner->tunnel_names; i++)
        if (endpoint->host ? endpoint_has_name(endpoint, planner->names.items[i])
                           : !host_is_loopback(planner->names.items[i]))
            add_listeners(planner, endpoint, false, planner->addresses.items[i]);
}

static void plan_endpoint(struct planner *planner, const struct endpoint *endpoint, bool is_tunnel)
{
    if (!endpoint->host) {
        const char *real = endpoint->socket.real ? endpoint->socket.real : endpoint->socket.path;
        AUTO_FREE char *target = xformat("unix:%s", real);
        add_listener(planner->capsule, KIND(TUNNEL), real, 0, target);
        add_listener(planner->capsule, KIND(TUNNEL), endpoint->socket.path, 0, target);
        return;
    }
    const char *address =
        endpoint->wildcard ? NULL : address_for(planner, endpoint->host, is_tunnel);
    if (address)
        add_listeners(planner, endpoint, is_tunnel, address);
    else if (!is_tunnel && !host_is_address(endpoint->host))
        plan_unlisted(planner, endpoint);
}

static void plan_entries(struct planner *planner, bool tunnels)
{
    const struct grant *grant = planner->capsule->grant;

    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        for (size_t k = 0;
             (entry->tool == TOOL_NET_CONNECT) == tunnels && k < entry->endpoint_count; k++)
            plan_endpoint(planner, &entry->endpoints[k], tunnels);
    }
}

void listeners_plan(struct capsule *capsule)
{
    struct planner planner = {.capsule = capsule};

    if (capsule->grant->fds_only)
        return;
    add_listener(capsule, KIND(PROXY), PROXY_ADDRESS, PROXY_PORT, NULL);
    add_listener(capsule, KIND(NAMES), PROXY_ADDRESS, DNS_PORT, NULL);
    plan_entries(&planner, true);
    planner.tunnel_names = planner.names.count;
    plan_entries(&planner, false);
    if (grant_asks_for_web(capsule->grant))
        plan_unlisted(&planner, &(struct endpoint){0});
    if (!capsule->jail_of) {
        agents = planner;
        return;
    }
    list_free(&planner.names);
    list_free(&planner.addresses);
}

const char *listeners_plan_addition(struct capsule *agent, const struct request *request)
{
    const char *address =
        request->url.host && agents.capsule
            ? address_for(&agents, request->url.host, request->id == TOOL_NET_CONNECT)
            : NULL;
    return address && lacks_listener(agent, address, request->url.port) ? address : NULL;
}

void listeners_add(struct capsule *agent, const struct request *request, int socket)
{
    bool is_tunnel = request->id == TOOL_NET_CONNECT;

    *APPEND(agent->listeners, agent->listener_count) =
        (struct listener){is_tunnel ? KIND(TUNNEL) : KIND(WEB),
                          xstrdup(address_for(&agents, request->url.host, is_tunnel)),
                          request->url.port,
                          false,
                          is_tunnel ? xstrdup(request->target) : NULL,
                          socket};
}

const char *listeners_name_at(const char *address)
{
    for (size_t i = 0; starts_with(address, "127.80.1.") && i < agents.names.count; i++)
        if (equal(agents.addresses.items[i], address))
            return agents.names.items[i];
    return equal(address, "127.0.0.1")       ? "localhost"
           : starts_with(address, "127.80.") ? NULL
                                             : address;
}

const char *listeners_find(const struct capsule *capsule, const char *host)
{
    AUTO_FREE char *with_colon = xformat("%s:", host);

    for (size_t i = 0; i < capsule->listener_count; i++) {
        const struct listener *listener = &capsule->listeners[i];
        if (listener->kind == KIND(TUNNEL) && listener->port &&
            starts_with(listener->target, with_colon))
            return listener->address;
    }
    const struct grant *grant = capsule->grant;
    bool is_named = grant_names_host(grant, host, false);
    /* With an address of its own, the witness can tell which host a connection is meant for. */
    bool may_ask =
        list_has(&grant->ask, "net.connect") && grant->witness != WITNESS_OFF && !is_named;
    if (capsule == agents.capsule && (may_ask || list_has(&agents.names, host)))
        return address_for(&agents, host, true);
    return is_named || grant_asks_for_web(grant) || host_is_loopback(host) ? web_address(host)
                                                                           : NULL;
}
