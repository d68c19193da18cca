/* Hosts and URLs in the one canonical form that is decided on, recorded and sent. Pure. */
#pragma once

#include "proto/fault.h"

enum {
    URL_MAX_LENGTH = 16 * 1024,
    CONSOLE_PORT = 8808, /* the default of `portero serve`, which no capsule may reach or take */
};

struct url {
    bool tls;
    char *host; /* lower-case ASCII without a trailing dot; an IPv6 address without brackets */
    uint16_t port;
    char *path;  /* from "/", without dot segments; "%2f" stays as it is. NULL for HOST:PORT */
    char *query; /* without the "?"; NULL if there is none */
};

int url_parse(struct url *url, const char *text, struct fault *fault); /* http or https */
/* HOST:PORT, or HOST alone if `default_port` is not 0. */
int url_parse_authority(struct url *url, const char *text, uint16_t default_port,
                        struct fault *fault);
void url_free(struct url *url);

char *url_text(const struct url *url); /* without a default port; HOST:PORT if it has no path */
char *url_authority(const struct url *url);       /* always HOST:PORT */
char *url_short_authority(const struct url *url); /* without a default port */

/* Whether the path lies under a prefix, in whole segments, however a server decodes it. */
bool url_path_within(const char *path, const char *prefix);
/* Whether it does for some server: one that decodes slashes, say, or ignores case. */
bool url_path_may_reach(const char *path, const char *prefix);

bool host_is_address(const char *host);
bool host_is_below(const char *host, const char *domain); /* as "*.DOMAIN" means it */
bool host_is_loopback(const char *host); /* localhost, *.localhost, 127/8 and ::1 */
