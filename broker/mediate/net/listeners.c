#include "broker/mediate/net/listeners.h"

#include "broker/policy/match.h"

/* Targets past this number are still reached through the proxy variables. */
enum {
    MAX_DOORS = 250,
    DNS_PORT = 53,
};

#define WEB_ADDRESS "127.80.0.1"

struct planner {
    struct capsule *capsule;
    struct buf *hosts;
    struct list names, addresses;
    size_t tunnel_names; /* they come first */
};

static void add_door(struct capsule *capsule, enum door_kind kind, const char *address,
                     uint16_t port, const char *target)
{
    for (size_t i = 0; i < capsule->door_count; i++)
        if (capsule->doors[i].kind != DOOR_NAMES && capsule->doors[i].port == port &&
            equal(capsule->doors[i].address, address))
            return;
    if (capsule->door_count < MAX_DOORS)
        *APPEND(capsule->doors, capsule->door_count) =
            (struct door){kind, xstrdup(address), port, target ? xstrdup(target) : NULL, -1};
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
    if (planner->names.count >= MAX_DOORS)
        return NULL;

    char *address = is_tunnel && !host_is_loopback(host)
                        ? xformat("127.80.1.%zu", planner->names.count + 1)
                        : xstrdup(web_address(host));
    list_add(&planner->names, host);
    list_take(&planner->addresses, address);
    buf_format(planner->hosts, "%s %s\n", address, host);
    return address;
}

static void add_doors(struct planner *planner, const struct endpoint *endpoint, bool is_tunnel,
                      const char *address)
{
    const uint16_t ports[] = {endpoint->port ? endpoint->port : 80,
                              endpoint->port ? endpoint->port : 443};

    for (size_t i = 0; i < COUNT(ports); i++) {
        AUTO_FREE char *target =
            is_tunnel ? url_authority(&(struct url){.host = endpoint->host, .port = ports[i]})
                      : NULL;
        add_door(planner->capsule, is_tunnel ? DOOR_TUNNEL : DOOR_WEB, address, ports[i], target);
    }
}

/* For web hosts that are not in /etc/hosts: doors where the name server will send them, and at the
 * address of each tunnel's host among them. An endpoint without a host stands for all. */
static void plan_unlisted(struct planner *planner, const struct endpoint *endpoint)
{
    add_doors(planner, endpoint, false, endpoint->host ? web_address(endpoint->host) : WEB_ADDRESS);
    for (size_t i = 0; i < planner->tunnel_names; i++)
        if (endpoint->host ? endpoint_has_name(endpoint, planner->names.items[i])
                           : !host_is_loopback(planner->names.items[i]))
            add_doors(planner, endpoint, false, planner->addresses.items[i]);
}

static void plan_endpoint(struct planner *planner, const struct endpoint *endpoint, bool is_tunnel)
{
    if (!endpoint->host) {
        const char *real = endpoint->socket.real ? endpoint->socket.real : endpoint->socket.path;
        AUTO_FREE char *target = xformat("unix:%s", real);
        add_door(planner->capsule, DOOR_TUNNEL, real, 0, target);
        add_door(planner->capsule, DOOR_TUNNEL, endpoint->socket.path, 0, target);
        return;
    }
    const char *address =
        endpoint->wildcard ? NULL : address_for(planner, endpoint->host, is_tunnel);
    if (address)
        add_doors(planner, endpoint, is_tunnel, address);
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

void doors_plan(struct capsule *capsule, struct buf *hosts)
{
    struct planner planner = {.capsule = capsule, .hosts = hosts};

    if (capsule->grant->fds_only)
        return;
    add_door(capsule, DOOR_PROXY, PROXY_ADDRESS, PROXY_PORT, NULL);
    add_door(capsule, DOOR_NAMES, PROXY_ADDRESS, DNS_PORT, NULL);
    plan_entries(&planner, true);
    planner.tunnel_names = planner.names.count;
    plan_entries(&planner, false);
    if (grant_asks_for_web(capsule->grant))
        plan_unlisted(&planner, &(struct endpoint){0});
    list_free(&planner.names);
    list_free(&planner.addresses);
}

const char *doors_find(const struct capsule *capsule, const struct grant *grant, const char *host)
{
    AUTO_FREE char *with_colon = xformat("%s:", host);

    for (size_t i = 0; capsule && i < capsule->door_count; i++) {
        const struct door *door = &capsule->doors[i];
        if (door->kind == DOOR_TUNNEL && door->port && starts_with(door->target, with_colon))
            return door->address;
    }
    bool is_web = grant_names_host(grant, host, false) || grant_asks_for_web(grant);
    return is_web || host_is_loopback(host) ? web_address(host) : NULL;
}

void doors_free(struct capsule *capsule)
{
    for (size_t i = 0; i < capsule->door_count; i++) {
        free(capsule->doors[i].address);
        free(capsule->doors[i].target);
        close_fd(&capsule->doors[i].listener);
    }
    free(capsule->doors);
}
