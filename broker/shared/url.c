/* Parses URLs that an agent chose. Whatever two parsers could read differently is refused or
 * rewritten, so that what is decided on is what is sent. */
#include "broker/shared/url.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <idn2.h>

#include "proto/path.h"
#include "proto/text.h"

enum {
    HOST_MAX_LENGTH = 253,
    LABEL_MAX_LENGTH = 63,
    DECODING_ROUNDS = 4, /* servers behind servers decode more than once */
};

static bool is_ascii(const char *text)
{
    for (; *text; text++)
        if (*text & 0x80)
            return false;
    return true;
}

static char *lower_case(char *text)
{
    for (char *at = text; *at; at++)
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
    return text;
}

static char *canonical_ipv6(const char *text)
{
    struct in6_addr address;
    char shown[INET6_ADDRSTRLEN];

    if (inet_pton(AF_INET6, text, &address) != 1)
        return NULL;
    if (IN6_IS_ADDR_V4MAPPED(&address))
        return xstrdup(inet_ntop(AF_INET, &address.s6_addr[12], shown, sizeof(shown)));
    return xstrdup(inet_ntop(AF_INET6, &address, shown, sizeof(shown)));
}

static const char *name_problem(const char *host)
{
    const char *label = host;

    if (strlen(host) > HOST_MAX_LENGTH)
        return "it is too long";
    for (;;) {
        size_t length = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (label[length] && label[length] != '.')
            return "only letters, digits, hyphens and dots may appear in it";
        if (length == 0 || length > LABEL_MAX_LENGTH)
            return "each part between dots takes 1 to 63 characters";
        if (!label[length])
            break;
        label += length + 1;
    }
    /* Resolvers read 0x7f.1 and 2130706433 as addresses. */
    bool numeric = !label[strspn(label, "0123456789")] || starts_with(label, "0x");
    return numeric && !host_is_address(host) ? "write an address as four decimal numbers" : NULL;
}

static int parse_name(struct url *url, const char *text, struct fault *fault)
{
    AUTO_FREE char *host = NULL;

    if (is_ascii(text)) {
        host = xstrdup(text);
    } else {
        char *encoded = NULL;
        if (idn2_to_ascii_8z(text, &encoded, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != IDN2_OK)
            return fail(fault, "\"%.300s\" is not a valid international host name", text);
        host = xstrdup(encoded);
        idn2_free(encoded);
    }
    if (ends_with(lower_case(host), "."))
        host[strlen(host) - 1] = '\0';
    const char *problem = name_problem(host);
    if (problem)
        return fail(fault, "\"%.300s\" is not a host name: %s", text, problem);
    url->host = take_pointer(&host);
    return 0;
}

int url_parse_authority(struct url *url, const char *text, uint16_t default_port,
                        struct fault *fault)
{
    AUTO_FREE char *host = xstrdup(text);
    char *bracket = host[0] == '[' ? strchr(host, ']') : NULL;
    char *colon = strchr(bracket ? bracket : host, ':');
    uint64_t port = default_port;

    *url = (struct url){0};
    if (strchr(text, '@'))
        return fail(fault, "a user name or password cannot be part of the host; remove it");
    if (colon && !bracket && strchr(colon + 1, ':'))
        return fail(fault, "\"%.300s\" is not HOST:PORT; an IPv6 address goes in brackets", text);
    if (colon && (!text_to_number(colon + 1, UINT16_MAX, &port) || port == 0))
        return fail(fault, "\"%.300s\" has no valid port: a port is from 1 to 65535", text);
    if (port == 0)
        return fail(fault, "\"%.300s\" needs a port, as in \"%.300s:443\"", text, text);
    if (colon)
        *colon = '\0';
    url->port = (uint16_t)port;
    if (!bracket)
        return parse_name(url, host, fault);
    *bracket = '\0';
    url->host = bracket[1] ? NULL : canonical_ipv6(host + 1);
    return url->host ? 0 : fail(fault, "\"%.300s\" is not an IPv6 address", text);
}

/* The byte that "%XX" at the start of `text` stands for, or -1. */
static int escaped_byte(const char *text)
{
    if (text[0] != '%' || !isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
        return -1;
    return (int)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

static bool is_unreserved(int byte)
{
    return byte > 0 && byte < 0x80 && (isalnum(byte) || strchr("-._~", byte));
}

/* Escapes what cannot stand in a request line. In a path it also decodes what never needed an
 * escape, so that "%2e%2e" is seen for what it is. */
static char *normalise_escapes(const char *text, size_t length, bool is_path)
{
    static const char digits[] = "0123456789ABCDEF";
    char *normal = xcalloc(length + 2, 3), *out = normal;

    for (size_t i = 0; i < length; i++) {
        uint8_t byte = (uint8_t)text[i];
        int escaped = escaped_byte(text + i);
        bool ambiguous = byte == '\\' || (byte == '%' && escaped < 0);
        if (is_path && is_unreserved(escaped)) {
            *out++ = (char)escaped;
            i += 2;
        } else if (byte == ' ' || byte >= 0x80 || (is_path && ambiguous)) {
            *out++ = '%';
            *out++ = digits[byte >> 4];
            *out++ = digits[byte & 15];
        } else {
            *out++ = (char)byte;
        }
    }
    return normal;
}

/* RFC 3986, 5.2.4. Unlike in a file's path, empty segments and a last slash mean something. */
static void remove_dot_segments(char *path)
{
    char *out = path;

    for (const char *in = path; *in;) {
        size_t length = 1 + strcspn(in + 1, "/");
        bool up = length == 3 && starts_with(in, "/..");
        if (up || (length == 2 && in[1] == '.')) {
            while (up && out > path && *--out != '/')
                continue;
            if (!in[length])
                *out++ = '/';
        } else {
            memmove(out, in, length);
            out += length;
        }
        in += length;
    }
    if (out == path)
        *out++ = '/';
    *out = '\0';
}

int url_parse(struct url *url, const char *text, struct fault *fault)
{
    bool tls = strncasecmp(text, "https://", 8) == 0;

    *url = (struct url){0};
    if (strlen(text) > URL_MAX_LENGTH)
        return fail(fault, "the URL is longer than %d bytes", URL_MAX_LENGTH);
    if (!tls && strncasecmp(text, "http://", 7) != 0)
        return fail(fault, "a URL must start with https:// or http://");
    for (const char *at = text; *at; at++)
        if ((uint8_t)*at < ' ' || *at == 0x7f)
            return fail(fault, "the URL holds a control character");

    const char *start = text + (tls ? 8 : 7), *path = start + strcspn(start, "/?#");
    AUTO_FREE char *authority = xstrndup(start, (size_t)(path - start));
    if (url_parse_authority(url, authority, tls ? 443 : 80, fault) < 0)
        return -1;
    const char *query = path + strcspn(path, "?#");
    url->tls = tls;
    url->path = normalise_escapes(path, (size_t)(query - path), true);
    remove_dot_segments(url->path);
    if (*query == '?')
        url->query = normalise_escapes(query + 1, strcspn(query + 1, "#"), false);
    return 0;
}

void url_free(struct url *url)
{
    free(url->host);
    free(url->path);
    free(url->query);
    *url = (struct url){0};
}

char *url_authority(const struct url *url)
{
    return xformat(strchr(url->host, ':') ? "[%s]:%u" : "%s:%u", url->host, url->port);
}

char *url_short_authority(const struct url *url)
{
    char *authority = url_authority(url);

    if (url->port == (url->tls ? 443 : 80))
        *strrchr(authority, ':') = '\0';
    return authority;
}

char *url_text(const struct url *url)
{
    if (!url->path)
        return url_authority(url);
    AUTO_FREE char *authority = url_short_authority(url);
    return xformat("%s://%s%s%s%s", url->tls ? "https" : "http", authority, url->path,
                   url->query ? "?" : "", url->query ? url->query : "");
}

/* One round of decoding, in place. False if there was nothing to decode. */
static bool decode_escapes(char *text)
{
    char *out = text;
    const char *in = text;

    while (*in) {
        int escaped = escaped_byte(in);
        *out++ = (char)(escaped < 0 ? *in : escaped == 0 ? '/' : escaped);
        in += escaped < 0 ? 1 : 3;
    }
    *out = '\0';
    return out != in;
}

/* The path as the most lenient server reads it: decoded, in lower case, with backslashes as slashes
 * and without ";parameters". NULL if it is encoded too many times to tell. */
static char *lenient_reading(const char *path)
{
    AUTO_FREE char *text = xformat("%s/", path);
    char *out = text;
    bool in_parameters = false;

    for (int round = 0; decode_escapes(text); round++)
        if (round == DECODING_ROUNDS)
            return NULL;
    for (const char *in = text; *in; in++) {
        bool slash = *in == '/' || *in == '\\';
        in_parameters = !slash && (in_parameters || *in == ';');
        if (!in_parameters)
            *out++ = (char)(slash ? '/' : *in);
    }
    *out = '\0';
    return lower_case(take_pointer(&text));
}

bool url_path_within(const char *path, const char *prefix)
{
    if (!path_below(path, prefix))
        return false;
    AUTO_FREE char *lenient = lenient_reading(path);
    return lenient && !strstr(lenient, "/../") && !strstr(lenient, "/.. ");
}

bool url_path_may_reach(const char *path, const char *prefix)
{
    AUTO_FREE char *lenient = lenient_reading(path);
    AUTO_FREE char *root = lenient_reading(prefix);

    return !lenient || !root || strstr(lenient, "/../") ||
           path_below(path_clean(lenient), path_clean(root));
}

bool host_is_address(const char *host)
{
    struct in6_addr address;
    return inet_pton(strchr(host, ':') ? AF_INET6 : AF_INET, host, &address) == 1;
}

bool host_is_below(const char *host, const char *domain)
{
    size_t length = strlen(host), tail = strlen(domain);
    return length > tail + 1 && host[length - tail - 1] == '.' && ends_with(host, domain);
}

bool host_is_loopback(const char *host)
{
    return equal(host, "localhost") || ends_with(host, ".localhost") || equal(host, "::1") ||
           (starts_with(host, "127.") && host_is_address(host));
}
