#include "broker/shared/connect_to.h"

#include "broker/shared/url.h"
#include "proto/text.h"
#include "proto/wire.h"

/* Reads HOST:PORT, and returns what follows, or NULL. An empty part leaves its result as it is. */
static const char *parse_host_and_port(const char *text, char **host, uint32_t *port)
{
    size_t bracketed = *text == '[' ? strcspn(text, "]") : 0;
    size_t length = bracketed + strcspn(text + bracketed, ":");
    struct url url = {0};
    struct fault fault;
    uint64_t number = 0;

    if (text[length] != ':')
        return NULL;
    AUTO_FREE char *name = xstrndup(text, length);
    AUTO_FREE char *digits = xstrndup(text + length + 1, strcspn(text + length + 1, ":"));
    if ((*digits && (!text_to_number(digits, UINT16_MAX, &number) || !number)) ||
        (*name && url_parse_authority(&url, name, 1, &fault) < 0))
        return NULL;
    if (url.host)
        *host = url.host;
    *port = (uint32_t)number;
    return text + length + 1 + strlen(digits);
}

Portero__ConnectTo *connect_to_parse(const char *text)
{
    AUTO_MESSAGE Portero__ConnectTo *rule = xcalloc(1, sizeof(*rule));

    portero__connect_to__init(rule);
    const char *rest = parse_host_and_port(text, &rule->host, &rule->port);
    if (!rest || *rest != ':')
        return NULL;
    rest = parse_host_and_port(rest + 1, &rule->new_host, &rule->new_port);
    return rest && !*rest ? take_pointer(&rule) : NULL;
}
