/* A proxy's URL may hold a password, so no message quotes it. */
#include "broker/workers/proxy/chain.h"

#include <ctype.h>
#include <sodium.h>
#include <strings.h>

#include "broker/shared/url.h"
#include "broker/workers/proxy/address.h"
#include "proto/buf.h"

struct upstream_proxy {
    const char *variable; /* NULL if there is none */
    struct url url;       /* without a host if it is unusable */
    char *authorization;
};

struct chain {
    struct upstream_proxy plain, secure;
    struct list exceptions;
};

/* The value of the first of `names` that is set and not empty. */
static const char *find_variable(char *const *variables, size_t count, const char *const *names,
                                 const char **found)
{
    for (; *names; names++)
        for (size_t i = 0, length = strlen(*names); i < count; i++)
            if (starts_with(variables[i], *names) && variables[i][length] == '=' &&
                variables[i][length + 1]) {
                *found = *names;
                return variables[i] + length + 1;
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

static void parse_proxy(struct upstream_proxy *proxy, const char *text)
{
    struct fault fault;

    if (!text)
        return;
    if (strncasecmp(text, "http://", 7) == 0)
        text += 7;
    else if (strstr(text, "://"))
        return;

    const char *at = strrchr(text, '@'), *start = at ? at + 1 : text;
    AUTO_FREE char *authority = xstrndup(start, strcspn(start, "/"));
    if (url_parse_authority(&proxy->url, authority, 80, &fault) < 0)
        proxy->url = (struct url){0};
    if (at)
        proxy->authorization = basic_authorization(text, (size_t)(at - text));
}

struct chain *chain_new(char *const *variables, size_t count)
{
    static const char *const plain[] = {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", NULL};
    static const char *const secure[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY",
                                         NULL};
    static const char *const except[] = {"no_proxy", "NO_PROXY", NULL};
    struct chain *chain = xcalloc(1, sizeof(*chain));
    const char *name, *list = find_variable(variables, count, except, &name);

    parse_proxy(&chain->plain, find_variable(variables, count, plain, &chain->plain.variable));
    parse_proxy(&chain->secure, find_variable(variables, count, secure, &chain->secure.variable));
    for (; list && *(list += strspn(list, ", ")); list += strcspn(list, ", "))
        list_take(&chain->exceptions, xstrndup(list, strcspn(list, ", ")));
    return chain;
}

void chain_free(struct chain *chain)
{
    url_free(&chain->plain.url);
    url_free(&chain->secure.url);
    free(chain->plain.authorization);
    free(chain->secure.authorization);
    list_free(&chain->exceptions);
    free(chain);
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

int chain_apply(const struct chain *chain, Portero__Route *route, struct fault *fault)
{
    const struct upstream_proxy *proxy = route->plain_http ? &chain->plain : &chain->secure;

    if (!proxy->variable || !route->may_chain || host_is_loopback(route->host))
        return 0;
    for (size_t i = 0; i < chain->exceptions.count; i++)
        if (is_excepted(chain->exceptions.items[i], route))
            return 0;
    if (!proxy->url.host)
        return fail(fault, "the host's %s is not of the form http://[USER:PASSWORD@]HOST:PORT",
                    proxy->variable);
    route->proxy_host = proxy->url.host;
    route->proxy_port = proxy->url.port;
    route->proxy_tunnel = !route->plain_http || route->redirected;
    if (proxy->authorization)
        route->proxy_authorization = proxy->authorization;
    return 0;
}
