#include "broker/launcher/grant/items.h"

#include "broker/policy/match.h"
#include "proto/path.h"

bool lists_equal(const struct list *a, const struct list *b)
{
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (!equal(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

bool same_text(const char *a, const char *b)
{
    return a && b ? equal(a, b) : a == b;
}

static enum relation relate_paths(const char *outer, const char *inner)
{
    if (!outer || !inner)
        return APART;
    return path_below(inner, outer) ? CONTAINS : path_below(outer, inner) ? OVERLAPS : APART;
}

static bool has_hosts(const struct endpoint *outer, const struct endpoint *inner, uint16_t port)
{
    AUTO_FREE char *host = xformat("%s%s", inner->wildcard ? "*." : "", inner->host);
    return endpoint_has_host(outer, host, port);
}

static enum relation relate_endpoints(const struct endpoint *outer, const struct endpoint *inner)
{
    if (!outer->host || !inner->host)
        return !outer->host && !inner->host &&
                       same_text(scope_root(&outer->socket), scope_root(&inner->socket))
                   ? CONTAINS
                   : APART;

    const char *outer_path = outer->prefix ? outer->prefix : "/";
    const char *inner_path = inner->prefix ? inner->prefix : "/";
    bool plain = has_hosts(outer, inner, inner->port ? inner->port : 80);
    bool secure = has_hosts(outer, inner, inner->port ? inner->port : 443);
    if (plain && secure && (!outer->prefix || url_path_within(inner_path, outer_path)))
        return CONTAINS;
    bool hosts = plain || secure || has_hosts(inner, outer, outer->port ? outer->port : 80) ||
                 has_hosts(inner, outer, outer->port ? outer->port : 443);
    return hosts && (url_path_may_reach(inner_path, outer_path) ||
                     url_path_may_reach(outer_path, inner_path))
               ? OVERLAPS
               : APART;
}

static enum relation relate_commands(const struct list *outer, const struct list *inner)
{
    enum relation relation = CONTAINS;

    for (size_t i = 0;; i++) {
        const char *wide = outer->items[i], *narrow = inner->items[i];
        if (same_text(wide, "...") || (!wide && !narrow))
            return relation;
        if (same_text(narrow, "..."))
            return OVERLAPS;
        if (!wide || !narrow)
            return APART;
        if (equal(wide, "*") || equal(wide, narrow))
            continue;
        if (!equal(narrow, "*"))
            return APART;
        relation = OVERLAPS;
    }
}

static enum relation relate_methods(const struct grant_entry *outer,
                                    const struct grant_entry *inner)
{
    size_t shared = 0;

    if (inner->tool != TOOL_WEB_REQUEST)
        return outer->tool == inner->tool ||
                       (entry_has_method(outer, "GET") && entry_has_method(outer, "HEAD"))
                   ? CONTAINS
               : entry_has_method(outer, "GET") || entry_has_method(outer, "HEAD") ? OVERLAPS
                                                                                   : APART;
    if (!inner->methods.count)
        return outer->tool == TOOL_WEB_GET ? APART : outer->methods.count ? OVERLAPS : CONTAINS;
    for (size_t i = 0; i < inner->methods.count; i++)
        shared += entry_has_method(outer, inner->methods.items[i]);
    if (shared == inner->methods.count && outer->tool == TOOL_WEB_REQUEST)
        return CONTAINS;
    return shared ? OVERLAPS : APART;
}

size_t item_count(const struct grant_entry *entry)
{
    if (entry->tool == TOOL_MAIL_SEND || entry->tool == TOOL_AGENT_RUN)
        return 1;
    return entry->scope_count + entry->endpoint_count + entry->port_count + entry->command_count +
           entry->database_count + entry->offered.count;
}

static bool has_recipients_of(const struct grant_entry *outer, const struct grant_entry *inner)
{
    for (size_t i = 0; i < inner->to.count; i++)
        if (!entry_has_recipient(outer, inner->to.items[i]))
            return false;
    return inner->to.count || !outer->to.count;
}

void entry_take_sender(struct grant_entry *inner, const struct grant_entry *outer)
{
    if (inner->tool != TOOL_MAIL_SEND || !has_recipients_of(outer, inner))
        return;
    if (!inner->from && outer->from)
        inner->from = xstrdup(outer->from);
    if (!inner->smtp && outer->smtp)
        inner->smtp = xstrdup(outer->smtp);
}

static bool same_mail(const struct grant_entry *outer, const struct grant_entry *inner)
{
    return has_recipients_of(outer, inner) && same_text(outer->from, inner->from) &&
           same_text(outer->smtp, inner->smtp);
}

/* Another role may have other rights. */
static bool same_login(const struct database *a, const struct database *b)
{
    return same_database(a, b) && same_text(a->url, b->url);
}

/* A port that is free to move may be fixed to its own number, and to no other. */
static enum relation relate_ports(struct port outer, struct port inner)
{
    if (outer.inside != inner.inside)
        return APART;
    return outer.host == inner.host || (!outer.host && inner.host == inner.inside) ? CONTAINS
                                                                                   : OVERLAPS;
}

/* Both are items of tools that can be compared. */
enum relation item_relate(struct item outer, struct item inner)
{
    const struct grant_entry *wide = outer.entry, *narrow = inner.entry;
    size_t i = outer.index, j = inner.index;
    bool same;

    if (wide->scopes && narrow->scopes) {
        enum relation paths =
            relate_paths(scope_root(&wide->scopes[i]), scope_root(&narrow->scopes[j]));
        return paths && wide->tool == TOOL_FS_LIST && narrow->tool == TOOL_FS_READ ? OVERLAPS
                                                                                   : paths;
    }
    if (wide->commands && narrow->commands)
        return relate_commands(&wide->commands[i], &narrow->commands[j]);
    if (wide->endpoints && narrow->endpoints) {
        enum relation methods = relate_methods(wide, narrow);
        enum relation places = relate_endpoints(&wide->endpoints[i], &narrow->endpoints[j]);
        return methods < places ? methods : places;
    }
    if (wide->ports && narrow->ports)
        return relate_ports(wide->ports[i], narrow->ports[j]);
    if (wide->databases && narrow->databases)
        same = same_login(&wide->databases[i], &narrow->databases[j]);
    else if (wide->offered.items && narrow->offered.items)
        same = equal(wide->offered.items[i], narrow->offered.items[j]) &&
               lists_equal(&wide->command, &narrow->command);
    else
        same = wide->tool == TOOL_AGENT_RUN ||
               (wide->tool == TOOL_MAIL_SEND && same_mail(wide, narrow));
    return same ? CONTAINS : APART;
}

bool entries_comparable(const struct grant_entry *outer, const struct grant_entry *inner)
{
    return equal(outer->name, inner->name) ||
           (tool_is_web(outer->tool) && tool_is_web(inner->tool)) ||
           (outer->tool == TOOL_FS_READ && inner->tool == TOOL_FS_LIST) ||
           (outer->tool == TOOL_FS_LIST && inner->tool == TOOL_FS_READ);
}

bool entry_as_strict(const struct grant_entry *inner, const struct grant_entry *outer)
{
    return inner->needs_approval >= outer->needs_approval &&
           inner->is_private >= outer->is_private && inner->trusted <= outer->trusted;
}

const char *item_text(struct item item)
{
    const struct grant_entry *entry = item.entry;

    return entry->scopes          ? entry->scopes[item.index].written
           : entry->endpoints     ? entry->endpoints[item.index].written
           : entry->commands      ? entry->commands[item.index].items[0]
           : entry->databases     ? entry->databases[item.index].name
           : entry->offered.count ? entry->offered.items[item.index]
                                  : entry->name;
}
