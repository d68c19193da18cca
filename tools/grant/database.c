#include "tools/grant/database.h"

#include <ctype.h>

#define FORM "\"postgresql://USER@HOST:PORT/NAME\""

enum {
    USUAL_PORT = 5432
};

/* A role's or a database's name, as libpq reads it from a URL. */
static bool is_name(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)text[i] <= ' ' || strchr("/@#:", text[i]) ||
            (text[i] == '%' && (!isxdigit((uint8_t)text[i + 1]) ||
                                !isxdigit((uint8_t)text[i + 2]) || starts_with(text + i, "%00"))))
            return false;
    return length > 0;
}

int database_parse_url(struct database *database, const char *text, struct fault *fault)
{
    if (!starts_with(text, "postgresql://") && !starts_with(text, "postgres://"))
        return fail(fault, "a database is the path of an SQLite file, or " FORM);
    const char *user = strstr(text, "://") + strlen("://"), *at = strchr(user, '@');
    const char *slash = at ? strchr(at, '/') : NULL;

    if ((at && memchr(user, ':', (size_t)(at - user))) || strstr(text, "password="))
        return fail(fault, "a password cannot be in a grant; store it with `portero secret set` "
                           "and name it under \"secret\"");
    if (strchr(text, '?'))
        return fail(fault, "the URL takes no options, so remove the \"?\" and what follows. TLS is "
                           "verified unless the host is local, and --cacert adds a CA of your own");
    if (!slash || !is_name(user, (size_t)(at - user)) || !is_name(slash + 1, strlen(slash + 1)))
        return fail(fault, "this must name a role, one host and a database, as in " FORM
                           ", with any space, \"/\" or \"@\" in a name percent-encoded");
    AUTO_FREE char *authority = xstrndup(at + 1, (size_t)(slash - at - 1));
    if (url_parse_authority(&database->server, authority, USUAL_PORT, fault) < 0)
        return fail(fault, "this must name one host that is reached over TCP, as in " FORM);
    database->url = xstrdup(text);
    return 0;
}
