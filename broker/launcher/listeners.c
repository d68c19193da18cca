/* The listeners that a capsule gets, and the names that lead to them. With these,
 * programs that know nothing of proxies, such as psql, ssh or an older Node, reach what is granted.
 */
#include "broker/launcher/launcher.h"

#include "broker/policy/match.h"
#include "proto/places.h"
#include "proto/worker_proxy.pb-c.h"

/* Targets past this number are still reached through the proxy variables. */
enum {
    MAX_LISTENERS = 250,
    DNS_PORT = 53,
};

#define KIND(name) PORTERO__PROXY_LISTENER__KIND__##name

struct planner {
    Portero__StartCapsule *order;
    const struct grant *grant;
    struct buf hosts;
    struct list names, addresses;
    size_t tunnel_names; /* they come first */
};

static void add_listener(Portero__StartCapsule *order, unsigned kind, const char *address,
                         uint16_t port, const char *target)
{
    for (size_t i = 0; i < order->n_listeners; i++)
        if (!order->listeners[i]->datagrams && order->listeners[i]->port == port &&
            equal(order->listeners[i]->address, address))
            return;
    if (order->n_listeners == MAX_LISTENERS)
        return;
    Portero__Listener *listener = xcalloc(1, sizeof(*listener));

    portero__listener__init(*APPEND(order->listeners, order->n_listeners) = listener);
    listener->kind = kind;
    listener->address = xstrdup(address);
    listener->port = port;
    listener->datagrams = kind == KIND(NAMES);
    listener->target = xstrdup(target ? target : "");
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
                        ? xformat(TUNNEL_NETWORK "%zu", planner->names.count + 1)
                        : xstrdup(web_address(host));
    list_add(&planner->names, host);
    list_take(&planner->addresses, address);
    buf_format(&planner->hosts, "%s %s\n", address, host);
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
        add_listener(planner->order, is_tunnel ? KIND(TUNNEL) : KIND(WEB), address, ports[i],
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
        add_listener(planner->order, KIND(TUNNEL), real, 0, target);
        add_listener(planner->order, KIND(TUNNEL), endpoint->socket.path, 0, target);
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
    const struct grant *grant = planner->grant;

    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        for (size_t k = 0;
             (entry->tool == TOOL_NET_CONNECT) == tunnels && k < entry->endpoint_count; k++)
            plan_endpoint(planner, &entry->endpoints[k], tunnels);
    }
}

void listeners_plan(Portero__StartCapsule *order, const struct grant *grant)
{
    struct planner planner = {.order = order, .grant = grant, .hosts = BUF(MIB)};

    order->listeners = NULL;
    order->n_listeners = 0;
    if (!grant->fds_only) {
        add_listener(order, KIND(PROXY), PROXY_ADDRESS, PROXY_PORT, NULL);
        add_listener(order, KIND(NAMES), PROXY_ADDRESS, DNS_PORT, NULL);
        plan_entries(&planner, true);
        planner.tunnel_names = planner.names.count;
        plan_entries(&planner, false);
        if (grant_asks_for_web(grant))
            plan_unlisted(&planner, &(struct endpoint){0});
    }
    order->hosts = xstrdup(buf_text(&planner.hosts));
    buf_free(&planner.hosts);
    list_free(&planner.names);
    list_free(&planner.addresses);
}

void listeners_free(Portero__StartCapsule *order)
{
    for (size_t i = 0; i < order->n_listeners; i++) {
        free(order->listeners[i]->address);
        free(order->listeners[i]->target);
        free(order->listeners[i]);
    }
    free(order->listeners);
    free(order->hosts);
}
