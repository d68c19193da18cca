/* Which address in a capsule stands for which host. The launcher has placed the grant's; those that
 * a person adds, or may be asked about, get one here. */
#include "broker/mediate/net/net.h"
#include "broker/policy/match.h"
#include "proto/places.h"

#define TUNNEL PORTERO__PROXY_LISTENER__KIND__TUNNEL

enum {
    MAX_LATE_NAMES = 16 * 1024
};

static struct list late_names, late_addresses; /* in the agent's capsule */

static const char *late_address(const char *host)
{
    size_t at = 0;

    while (at < late_names.count && !equal(late_names.items[at], host))
        at++;
    if (at == late_names.count && at < MAX_LATE_NAMES) {
        list_add(&late_names, host);
        list_take(&late_addresses, xformat("127.80.%zu.%zu", 2 + at / 250, 1 + at % 250));
    }
    return late_addresses.items[at];
}

static const char *find(const struct capsule *capsule, const char *host, bool is_new)
{
    AUTO_FREE char *with_colon = xformat("%s:", host);

    for (size_t i = 0; i < capsule->listener_count; i++)
        if (capsule->listeners[i].port && starts_with(capsule->listeners[i].target, with_colon))
            return capsule->listeners[i].address;
    if (host_is_loopback(host))
        return "127.0.0.1";
    if (grant_names_host(capsule->grant, host, false))
        return WEB_ADDRESS;
    if (!capsule->number && (is_new || list_has(&late_names, host)))
        return late_address(host);
    return grant_asks_for_web(capsule->grant) ? WEB_ADDRESS : NULL;
}

/* With an address of its own, the witness can tell which host a connection is meant for. */
const char *listeners_find(const struct capsule *capsule, const char *host)
{
    return find(capsule, host,
                list_has(&capsule->grant->ask, "net.connect") &&
                    capsule->grant->witness != WITNESS_OFF);
}

bool listeners_plan(const struct capsule *agent, const struct request *request,
                    Portero__Listener *listener)
{
    char *host = request->url.host;
    bool is_tunnel = request->id == TOOL_NET_CONNECT;

    if (!host || agent->grant->fds_only || (host_is_address(host) && !host_is_loopback(host)))
        return false;
    listener->address = host_is_address(host)
                            ? host
                            : (char *)find(agent, host, is_tunnel || !listeners_find(agent, host));
    listener->port = request->url.port;
    listener->kind = is_tunnel ? TUNNEL : PORTERO__PROXY_LISTENER__KIND__WEB;
    listener->target = is_tunnel ? request->target : "";
    for (const struct listener *old = agent->listeners;
         listener->address && old < agent->listeners + agent->listener_count; old++)
        if (old->port == listener->port && equal(old->address, listener->address) &&
            (!is_tunnel || !*old->target || !equal(old->address, WEB_ADDRESS)))
            return false;
    return listener->address;
}

char *listeners_name_at(const struct capsule *capsule, const char *address)
{
    for (const struct listener *own = capsule->listeners;
         own < capsule->listeners + capsule->listener_count; own++)
        if (starts_with(address, TUNNEL_NETWORK) && *own->target && equal(own->address, address))
            return xstrndup(own->target, strcspn(own->target, ":"));
    for (size_t i = 0; i < late_names.count; i++)
        if (equal(late_addresses.items[i], address))
            return xstrdup(late_names.items[i]);
    return equal(address, WEB_ADDRESS)
               ? NULL
               : xstrdup(equal(address, "127.0.0.1") ? "localhost" : address);
}
