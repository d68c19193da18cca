/* Matches requests against the lists of one entry. Trusts the entry, and not the request. */
#include "broker/policy/match.h"

#include <fnmatch.h>

#include "proto/path.h"
#include "proto/text.h"

bool entry_has_method(const struct grant_entry *entry, const char *method)
{
    bool reads = equal(method, "GET") || equal(method, "HEAD");

    if (entry->tool == TOOL_WEB_GET)
        return reads;
    return entry->methods.count ? list_has(&entry->methods, method)
                                : !reads && !equal(method, "TRACE");
}

bool entry_serves(const struct grant_entry *entry, const struct request *request)
{
    if ((request->id == TOOL_FS_LIST && entry->tool == TOOL_FS_READ) ||
        (request->fetches && entry->tool == TOOL_WEB_GET))
        return true;
    if (request->id == TOOL_WEB_GET && entry->tool == TOOL_WEB_REQUEST)
        return request->method && entry_has_method(entry, request->method);
    return entry->tool == request->id && equal(entry->name, request->tool);
}

const struct scope *entry_find_scope(const struct grant_entry *entry, const char *path)
{
    const struct scope *closest = NULL;

    for (size_t i = 0; i < entry->scope_count; i++) {
        const struct scope *scope = &entry->scopes[i];
        if (scope_covers(scope, path) && (!closest || scope_covers(closest, scope_root(scope))))
            closest = scope;
    }
    return closest;
}

bool private_covers(const struct grant *grant, const char *path)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].is_private && entry_find_scope(&grant->entries[i], path))
            return true;
    return false;
}

static const char *file_of(const struct database *database)
{
    return database->file.real ? database->file.real : database->file.path;
}

bool same_database(const struct database *a, const struct database *b)
{
    if (a->url && b->url)
        return equal(a->server.host, b->server.host) && a->server.port == b->server.port &&
               equal(strrchr(a->url, '/'), strrchr(b->url, '/'));
    return !a->url && !b->url && equal(file_of(a), file_of(b));
}

bool private_has_database(const struct grant *grant, const struct database *database)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        for (size_t j = 0; grant->entries[i].is_private && j < grant->entries[i].database_count;
             j++)
            if (same_database(&grant->entries[i].databases[j], database))
                return true;
    return database->file.real && private_covers(grant, database->file.real);
}

bool endpoint_has_name(const struct endpoint *endpoint, const char *host)
{
    return endpoint->host &&
           (endpoint->wildcard ? host_is_below(host, endpoint->host) : equal(host, endpoint->host));
}

bool endpoint_has_host(const struct endpoint *endpoint, const char *host, uint16_t port)
{
    return (endpoint->port ? port == endpoint->port : port == 80 || port == 443) &&
           endpoint_has_name(endpoint, host);
}

bool grant_names_host(const struct grant *grant, const char *host, bool for_tunnels)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        for (size_t k = 0;
             (entry->tool == TOOL_NET_CONNECT) == for_tunnels && k < entry->endpoint_count; k++)
            if (endpoint_has_name(&entry->endpoints[k], host))
                return true;
    }
    return false;
}

static enum reach endpoint_reach(const struct endpoint *endpoint, const struct request *request)
{
    const struct scope *socket = &endpoint->socket;

    if (request->path)
        return socket->path && (equal(request->path, socket->path) ||
                                (socket->real && equal(request->path, socket->real)))
                   ? REACH_SURE
                   : REACH_NONE;
    if (!endpoint_has_host(endpoint, request->url.host, request->url.port))
        return REACH_NONE;
    if (!endpoint->prefix || url_path_within(request->url.path, endpoint->prefix))
        return REACH_SURE;
    return url_path_may_reach(request->url.path, endpoint->prefix) ? REACH_MAYBE : REACH_NONE;
}

static struct match match_endpoint(const struct grant_entry *entry, const struct request *request)
{
    struct match best = {0};

    if (request->method && !entry_has_method(entry, request->method) &&
        !(request->fetches && entry->tool == TOOL_WEB_GET))
        return best;
    for (size_t i = 0; i < entry->endpoint_count; i++) {
        const struct endpoint *endpoint = &entry->endpoints[i];
        enum reach reach = endpoint_reach(endpoint, request);
        size_t closeness = (endpoint->wildcard ? 0 : URL_MAX_LENGTH * 3) +
                           (endpoint->prefix ? strlen(endpoint->prefix) : 0);
        if (reach > best.reach || (reach && reach == best.reach && closeness > best.closeness))
            best = (struct match){.reach = reach, .endpoint = endpoint, .closeness = closeness};
    }
    return best;
}

bool entry_has_recipient(const struct grant_entry *entry, const char *address)
{
    for (size_t i = 0; i < entry->to.count; i++) {
        const char *allowed = entry->to.items[i];
        if (starts_with(allowed, "*@") ? strcasecmp(allowed + 1, strchr(address, '@')) == 0
                                       : strcasecmp(allowed, address) == 0)
            return true;
    }
    return entry->to.count == 0;
}

/* `program` is compared in place of the first argument. */
static bool command_matches(const struct list *pattern, const char *program,
                            const struct list *argv)
{
    for (size_t i = 0; i < pattern->count; i++) {
        if (equal(pattern->items[i], "..."))
            return true;
        if (i == argv->count || !(equal(pattern->items[i], "*") ||
                                  equal(pattern->items[i], i ? argv->items[i] : program)))
            return false;
    }
    return pattern->count == argv->count;
}

static bool match_listed(const struct grant_entry *entry, const struct request *request,
                         struct match *match)
{
    uint64_t port = 0;

    switch (tool_table[entry->tool].target) {
    case TARGET_RECIPIENTS:
        for (size_t i = 0; i < request->recipients.count; i++)
            if (!entry_has_recipient(entry, request->recipients.items[i]))
                return false;
        match->closeness = entry->to.count > 0;
        return true;
    case TARGET_COMMAND:
        for (size_t i = 0; i < entry->command_count && !match->command; i++)
            if (command_matches(&entry->commands[i], request->args.items[0], &request->args))
                match->command = &entry->commands[i];
        return match->command;
    case TARGET_DATABASE:
        for (size_t i = 0; i < entry->database_count; i++)
            if (equal(entry->databases[i].name, request->args.items[0]))
                match->database = &entry->databases[i];
        return match->database;
    case TARGET_PORT:
        text_to_number(request->args.items[0], UINT16_MAX, &port);
        for (size_t i = 0; i < entry->port_count; i++)
            if (entry->ports[i].inside == port)
                return true;
        return false;
    default:
        return entry->tool == TOOL_AGENT_RUN || list_has(&entry->offered, request->args.items[0]);
    }
}

struct match entry_match(const struct grant_entry *entry, const struct request *request)
{
    struct match match = {0};

    if (tool_is_web(entry->tool) || entry->tool == TOOL_NET_CONNECT)
        return match_endpoint(entry, request);
    if (tool_is_fs(entry->tool))
        match.scope = entry_find_scope(entry, request->path);
    if (match.scope)
        match.closeness = strlen(scope_root(match.scope));
    if (match.scope || (!tool_is_fs(entry->tool) && match_listed(entry, request, &match)))
        match.reach = REACH_SURE;
    return match;
}

/* `name` points to where the program's name starts, after any folder, in the first argument. */
static bool line_matches(const char *glob, const char *name, const struct list *argv)
{
    AUTO_FREE char *line = words_join(argv, " ");
    return fnmatch(glob, line, 0) == 0 || fnmatch(glob, line + (name - argv->items[0]), 0) == 0;
}

char *entry_excepts(const struct grant_entry *entry, const struct request *request)
{
    const struct grant_entry *except = entry->except;
    const struct url *url = &request->url;

    for (size_t i = 0; except && url->host && i < except->endpoint_count; i++) {
        const struct endpoint *endpoint = &except->endpoints[i];
        if (endpoint_has_host(endpoint, url->host, endpoint->port ? url->port : 80) &&
            (!endpoint->prefix || !url->path || url_path_may_reach(url->path, endpoint->prefix)))
            return xstrdup(endpoint->written);
    }
    for (size_t i = 0; except && i < except->command_count; i++) {
        const struct list *pattern = &except->commands[i], *argv = &request->args;
        const char *name = path_name(argv->items[0]);
        if (command_is_line(pattern)) {
            if (line_matches(pattern->items[1], name, argv))
                return xstrdup(pattern->items[1]);
        } else if (command_matches(pattern, argv->items[0], argv) ||
                   command_matches(pattern, name, argv)) {
            return words_join(pattern, " ");
        }
    }
    return NULL;
}
