/* The variables and --connect-to mean what they mean to curl. A proxy's URL may hold a password, so
 * no message quotes it. */
#include "broker/mediate/net/web_route.h"

#include <ctype.h>
#include <sodium.h>
#include <strings.h>

#include "broker/shared/address.h"
#include "proto/text.h"

/* A NULL host or a port of 0 matches anything on the left, and changes nothing on the right. */
struct detour {
    struct url from, to;
};

struct company_proxy {
    const char *variable; /* NULL if there is none */
    struct url url;       /* without a host if it is unusable */
    char *authorization;
};

struct routes {
    struct detour *detours;
    size_t detour_count;
    struct company_proxy plain, secure;
    struct list exceptions;
};

/* Reads HOST:PORT, either of which may be empty, and returns what follows, or NULL. */
static const char *parse_place(const char *text, struct url *place)
{
    size_t bracketed = *text == '[' ? strcspn(text, "]") : 0;
    size_t length = bracketed + strcspn(text + bracketed, ":");
    struct fault fault;
    uint64_t port = 0;

    if (text[length] != ':')
        return NULL;
    AUTO_FREE char *host = xstrndup(text, length);
    AUTO_FREE char *digits = xstrndup(text + length + 1, strcspn(text + length + 1, ":"));
    if ((*host && url_parse_authority(place, host, 1, &fault) < 0) ||
        (*digits && (!text_to_number(digits, UINT16_MAX, &port) || !port)))
        return NULL;
    place->port = (uint16_t)port;
    return text + length + 1 + strlen(digits);
}

static bool parse_detour(const char *text, struct detour *detour)
{
    const char *rest = parse_place(text, &detour->from);

    rest = rest && *rest == ':' ? parse_place(rest + 1, &detour->to) : NULL;
    return rest && !*rest;
}

/* The value of the first of `names` that is set and not empty. */
static const char *find_variable(char *const *environment, size_t count, const char *const *names,
                                 const char **found)
{
    for (; *names; names++)
        for (size_t i = 0, length = strlen(*names); i < count; i++)
            if (starts_with(environment[i], *names) && environment[i][length] == '=' &&
                environment[i][length + 1]) {
                *found = *names;
                return environment[i] + length + 1;
            }
    return NULL;
}

static char *basic_authorization(const char *login, size_t length)
{
    AUTO_BUF struct buf plain = BUF(length + 1);

    for (size_t at = 0; at < length; at++) {
        uint8_t byte = (uint8_t)login[at];
        if (byte == '%' && at + 2 < length && isxdigit((uint8_t)login[at + 1]) &&
            isxdigit((uint8_t)login[at + 2]) &&
            sodium_hex2bin(&byte, 1, login + at + 1, 2, NULL, NULL, NULL) == 0)
            at += 2;
        buf_add_byte(&plain, byte);
    }
    if (!memchr(login, ':', length))
        buf_add_byte(&plain, ':');

    size_t size = sodium_base64_encoded_len(plain.length, sodium_base64_VARIANT_ORIGINAL);
    AUTO_FREE char *encoded = xcalloc(size, 1);
    sodium_bin2base64(encoded, size, plain.data, plain.length, sodium_base64_VARIANT_ORIGINAL);
    return xformat("Basic %s", encoded);
}

static void parse_proxy(struct company_proxy *proxy, const char *text)
{
    struct fault fault;

    if (!text)
        return;
    if (strncasecmp(text, "http://", 7) == 0)
        text += 7;
    else if (strstr(text, "://"))
        return;

    const char *at = strrchr(text, '@'), *start = at ? at + 1 : text;
    AUTO_FREE char *place = xstrndup(start, strcspn(start, "/"));
    if (url_parse_authority(&proxy->url, place, 80, &fault) < 0)
        proxy->url = (struct url){0};
    if (at)
        proxy->authorization = basic_authorization(text, (size_t)(at - text));
}

struct routes *routes_new(char *const *connect_to, size_t connect_to_count,
                          char *const *environment, size_t environment_count, struct fault *fault)
{
    static const char *const plain[] = {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", NULL};
    static const char *const secure[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY",
                                         NULL};
    static const char *const except[] = {"no_proxy", "NO_PROXY", NULL};
    struct routes *routes = xcalloc(1, sizeof(*routes));
    const char *name, *list = find_variable(environment, environment_count, except, &name);

    for (size_t i = 0; i < connect_to_count; i++)
        if (!parse_detour(connect_to[i], APPEND(routes->detours, routes->detour_count))) {
            fault_set(fault, 0,
                      "--connect-to %s: write HOST1:PORT1:HOST2:PORT2, as in "
                      "example.com:443:127.0.0.1:8443",
                      connect_to[i]);
            routes_free(routes);
            return NULL;
        }
    parse_proxy(&routes->plain,
                find_variable(environment, environment_count, plain, &routes->plain.variable));
    parse_proxy(&routes->secure,
                find_variable(environment, environment_count, secure, &routes->secure.variable));
    for (; list && *(list += strspn(list, ", ")); list += strcspn(list, ", "))
        list_take(&routes->exceptions, xstrndup(list, strcspn(list, ", ")));
    return routes;
}

void routes_free(struct routes *routes)
{
    for (size_t i = 0; i < routes->detour_count; i++) {
        url_free(&routes->detours[i].from);
        url_free(&routes->detours[i].to);
    }
    url_free(&routes->plain.url);
    url_free(&routes->secure.url);
    free(routes->plain.authorization);
    free(routes->secure.authorization);
    list_free(&routes->exceptions);
    free(routes->detours);
    free(routes);
}

static bool is_within(const char *host, const char *domain)
{
    return ends_with(host, domain) &&
           (equal(host, domain) || host[strlen(host) - strlen(domain) - 1] == '.');
}

static bool is_excepted(const char *exception, const Portero__Route *route)
{
    struct address address;
    struct url named = {0};
    struct fault fault;

    if (equal(exception, "*") ||
        (address_parse(&address, route->host) && address_in_network(&address, exception)))
        return true;
    bool matches = url_parse_authority(&named, exception + strspn(exception, "*."),
                                       (uint16_t)route->port, &fault) == 0 &&
                   named.port == route->port && is_within(route->host, named.host);
    url_free(&named);
    return matches;
}

static const struct detour *find_detour(const struct routes *routes, const struct url *url)
{
    for (size_t i = 0; i < routes->detour_count; i++) {
        const struct url *from = &routes->detours[i].from;

        if ((!from->host || equal(from->host, url->host)) &&
            (!from->port || from->port == url->port))
            return &routes->detours[i];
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

int routes_find(const struct routes *routes, const struct url *url, const struct grant_entry *entry,
                bool may_chain, struct route *route, struct fault *fault)
{
    const struct detour *detour = find_detour(routes, url);
    bool is_plain_http = url->path && !url->tls;
    const struct company_proxy *proxy = is_plain_http ? &routes->plain : &routes->secure;
    Portero__Route *message = &route->message;

    portero__route__init(message);
    message->host = detour && detour->to.host ? detour->to.host : url->host;
    message->port = detour && detour->to.port ? detour->to.port : url->port;
    message->any_address =
        (detour && detour->to.host) || host_is_address(url->host) || host_is_loopback(url->host);
    if (url->path && url->tls)
        message->tls_name = url->host;
    name_addresses(route, entry);

    if (!proxy->variable || !may_chain || host_is_loopback(message->host))
        return 0;
    for (size_t i = 0; i < routes->exceptions.count; i++)
        if (is_excepted(routes->exceptions.items[i], message))
            return 0;
    if (!proxy->url.host)
        return fail(fault, "the host's %s is not of the form http://[USER:PASSWORD@]HOST:PORT",
                    proxy->variable);
    message->proxy_host = proxy->url.host;
    message->proxy_port = proxy->url.port;
    message->proxy_tunnel = !is_plain_http || detour;
    if (proxy->authorization)
        message->proxy_authorization = proxy->authorization;
    return 0;
}
