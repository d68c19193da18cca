/* Whether one entry of a grant covers a request, or a part of another grant. Pure. */
#pragma once

#include "broker/policy/request.h"

enum reach {
    REACH_NONE,
    REACH_MAYBE, /* on a lenient server: enough to restrict a request, but not to allow it */
    REACH_SURE,
};

struct match {
    enum reach reach;
    const struct scope *scope;
    const struct endpoint *endpoint;
    const struct database *database;
    const struct list *command;
    size_t closeness; /* greater for the more specific of two */
};

/* Whether the entry is for that tool at all. fs.read also serves fs.list, and a web.request that
 * lists GET also serves web.get. */
bool entry_serves(const struct grant_entry *entry, const struct request *request);
struct match entry_match(const struct grant_entry *entry, const struct request *request);

/* The item of the entry's `except` that may name the request, in words that the caller frees;
 * or NULL. */
char *entry_excepts(const struct grant_entry *entry, const struct request *request);

/* The exception {"line": GLOB} is held as ["...", GLOB], which no list of arguments can be. */
static inline bool command_is_line(const struct list *pattern)
{
    return pattern->count == 2 && equal(pattern->items[0], "...");
}

bool entry_has_method(const struct grant_entry *entry, const char *method);
bool entry_has_recipient(const struct grant_entry *entry, const char *address);
const struct scope *entry_find_scope(const struct grant_entry *entry, const char *path);
bool private_covers(const struct grant *grant, const char *path); /* some private scope holds it */
bool same_database(const struct database *a, const struct database *b); /* under any role */
bool private_has_database(const struct grant *grant, const struct database *database);
/* On any port: in a net.connect entry, or else in a web entry. */
bool grant_names_host(const struct grant *grant, const char *host, bool for_tunnels);
bool endpoint_has_name(const struct endpoint *endpoint, const char *host); /* on any port */
bool endpoint_has_host(const struct endpoint *endpoint, const char *host, uint16_t port);
