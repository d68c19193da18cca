#include "broker/mediate/net/route.h"

static const Portero__ConnectTo *find_rule(const Portero__Launch *launch, const struct url *url)
{
    for (size_t i = 0; i < launch->n_connect_to; i++) {
        const Portero__ConnectTo *rule = launch->connect_to[i];

        if ((!*rule->host || equal(rule->host, url->host)) &&
            (!rule->port || rule->port == url->port))
            return rule;
    }
    return NULL;
}

/* Only what the same entry names, whole and on this port: a name then leads nowhere that the entry
 * does not already reach. */
static void name_addresses(struct route *route, const struct grant_entry *entry)
{
    Portero__Route *message = &route->message;

    message->named = route->named;
    for (size_t i = 0; entry && i < entry->endpoint_count; i++) {
        const struct endpoint *at = &entry->endpoints[i];
        bool on_port =
            at->port ? at->port == message->port : message->port == 80 || message->port == 443;

        if (!at->host || at->wildcard || at->prefix || !on_port ||
            message->n_named + 2 > COUNT(route->named))
            continue;
        if (host_is_address(at->host)) {
            route->named[message->n_named++] = at->host;
        } else if (host_is_loopback(at->host)) {
            route->named[message->n_named++] = "127.0.0.1";
            route->named[message->n_named++] = "::1";
        }
    }
}

void route_find(const Portero__Launch *launch, const struct url *url,
                const struct grant_entry *entry, struct route *route)
{
    const Portero__ConnectTo *rule = find_rule(launch, url);
    bool has_new_host = rule && *rule->new_host;
    Portero__Route *message = &route->message;

    portero__route__init(message);
    message->host = has_new_host ? rule->new_host : url->host;
    message->port = rule && rule->new_port ? rule->new_port : url->port;
    message->any_address =
        has_new_host || host_is_address(url->host) || host_is_loopback(url->host);
    if (url->path && url->tls)
        message->tls_name = url->host;
    message->plain_http = url->path && !url->tls;
    message->redirected = rule != NULL;
    name_addresses(route, entry);
}
