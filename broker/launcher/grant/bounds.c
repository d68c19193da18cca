/* Checks that one grant is no wider than another: a jail's than the agent's, a caller's than a
 * system profile. When in doubt it says that it is wider. Pure. */
#include "broker/launcher/grant/bounds.h"

#include "broker/policy/guard.h"
#include "broker/policy/match.h"
#include "proto/path.h"

/* One thing that an entry of the inner grant allows: the `index` of its own list. */
struct item {
    const struct grant_entry *entry;
    size_t index;
};

enum relation {
    APART,
    OVERLAPS,
    CONTAINS,
};

bool lists_equal(const struct list *a, const struct list *b)
{
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (!equal(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

static bool same_text(const char *a, const char *b)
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

static size_t item_count(const struct grant_entry *entry)
{
    if (entry->tool == TOOL_MAIL_SEND)
        return 1;
    return entry->scope_count + entry->endpoint_count + entry->port_count + entry->command_count +
           entry->database_count + entry->offered.count;
}

static bool same_mail(const struct grant_entry *outer, const struct grant_entry *inner)
{
    for (size_t i = 0; i < inner->to.count; i++)
        if (!entry_has_recipient(outer, inner->to.items[i]))
            return false;
    return (inner->to.count || !outer->to.count) && same_text(outer->from, inner->from) &&
           same_text(outer->smtp, inner->smtp);
}

static bool same_database(const struct database *a, const struct database *b)
{
    return same_text(scope_root(&a->file), scope_root(&b->file)) && same_text(a->url, b->url) &&
           same_text(a->server.host, b->server.host) && a->server.port == b->server.port;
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
static enum relation relate(struct item outer, struct item inner)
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
        same = same_database(&wide->databases[i], &narrow->databases[j]);
    else if (wide->offered.items && narrow->offered.items)
        same = equal(wide->offered.items[i], narrow->offered.items[j]) &&
               lists_equal(&wide->command, &narrow->command);
    else
        same = wide->tool == TOOL_MAIL_SEND && same_mail(wide, narrow);
    return same ? CONTAINS : APART;
}

static bool comparable(const struct grant_entry *outer, const struct grant_entry *inner)
{
    return equal(outer->name, inner->name) ||
           (tool_is_web(outer->tool) && tool_is_web(inner->tool)) ||
           (outer->tool == TOOL_FS_READ && inner->tool == TOOL_FS_LIST) ||
           (outer->tool == TOOL_FS_LIST && inner->tool == TOOL_FS_READ);
}

static bool as_strict(const struct grant_entry *inner, const struct grant_entry *outer)
{
    return inner->needs_approval >= outer->needs_approval &&
           inner->is_private >= outer->is_private && inner->trusted <= outer->trusted;
}

/* Whether the inner grant has a strict enough entry of its own on all of that item. */
static bool repeats(const struct grant *inner, struct item strict)
{
    for (size_t i = 0; i < inner->entry_count; i++) {
        const struct grant_entry *entry = &inner->entries[i];
        for (size_t j = 0; j < item_count(entry) && equal(entry->name, strict.entry->name); j++)
            if (as_strict(entry, strict.entry) &&
                relate((struct item){entry, j}, strict) == CONTAINS)
                return true;
    }
    return false;
}

static bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
    return same_text(a->host, b->host) && a->wildcard == b->wildcard && a->port == b->port &&
           same_text(a->prefix, b->prefix);
}

/* Whether the entry itself makes each exception that touches this item of it. */
static bool keeps_exceptions(struct item item, const struct grant_entry *outer)
{
    const struct grant_entry *theirs = outer->except, *own = item.entry->except;

    for (size_t i = 0; theirs && i < item_count(theirs); i++) {
        /* An exception also matches a program that is named with its folder. */
        bool kept = theirs->commands && item.entry->commands &&
                    !strchr(item.entry->commands[item.index].items[0], '/') &&
                    relate((struct item){theirs, i}, item) == APART;
        for (size_t j = 0; own && j < item_count(own); j++)
            kept |= own->commands && theirs->commands
                        ? lists_equal(&own->commands[j], &theirs->commands[i])
                        : own->endpoints && theirs->endpoints &&
                              same_endpoint(&own->endpoints[j], &theirs->endpoints[i]);
        if (!kept)
            return false;
    }
    return true;
}

/* The patterns are inherited, but a scope that names a path lifts a built-in rule on it. */
static bool lifts_more(const struct grant *inner, struct item item, const struct grant *outer)
{
    const struct scope *scope = &item.entry->scopes[item.index];
    enum guard_kind own = guard_path(inner, scope_root(scope), scope->is_folder).kind;
    struct guard theirs = guard_path(outer, scope_root(scope), scope->is_folder);

    return theirs.liftable && own < theirs.kind &&
           (theirs.kind == GUARD_DENY || item.entry->tool == TOOL_FS_WRITE);
}

static const char *item_problem(const struct grant *inner, struct item item,
                                const struct grant *outer)
{
    const struct grant_entry *entry = item.entry;
    bool contained = false;

    if (entry->scopes && !scope_root(&entry->scopes[item.index]))
        return NULL;
    for (size_t i = 0; i < outer->entry_count; i++) {
        const struct grant_entry *wide = &outer->entries[i];
        if (comparable(wide, entry) && !keeps_exceptions(item, wide))
            return "has an \"except\" there; say the same here";
        for (size_t j = 0; j < item_count(wide) && comparable(wide, entry); j++) {
            enum relation relation = relate((struct item){wide, j}, item);
            if (relation && !as_strict(entry, wide) && !repeats(inner, (struct item){wide, j}))
                return "is private, needs approval or is not trusted there; say the same here";
            contained |= relation == CONTAINS && !tool_listed(&outer->never, wide->name) &&
                         (!entry->secret || same_text(entry->secret, wide->secret)) &&
                         (!entry->jail || grant_is_within(entry->jail, wide->jail));
        }
    }
    if (!contained)
        return "is not granted there; remove it, or grant it there too";
    if (entry->scopes && lifts_more(inner, item, outer))
        return "is under a built-in deny or protect rule there";
    return NULL;
}

static const char *item_text(struct item item)
{
    const struct grant_entry *entry = item.entry;

    return entry->scopes          ? entry->scopes[item.index].written
           : entry->endpoints     ? entry->endpoints[item.index].written
           : entry->commands      ? entry->commands[item.index].items[0]
           : entry->databases     ? entry->databases[item.index].name
           : entry->offered.count ? entry->offered.items[item.index]
                                  : entry->name;
}

static int check_runtime(const struct grant *inner, const struct grant *outer, struct fault *fault)
{
    for (size_t i = 0; i < inner->runtime_count; i++) {
        struct grant_entry read = {
            .tool = TOOL_FS_READ, .name = "fs.read", .scopes = inner->runtime};
        const struct scope *scope = &inner->runtime[i];
        bool inherited = false;
        for (size_t j = 0; j < outer->runtime_count; j++)
            inherited |= same_text(scope_root(&outer->runtime[j]), scope_root(scope));
        const char *problem =
            inherited ? NULL : item_problem(inner, (struct item){&read, i}, outer);
        if (problem)
            return fail(fault, "runtime \"%s\" %s", scope->written, problem);
    }
    return 0;
}

static int check_subset(const struct list *inner, const struct list *outer, const char *key,
                        struct fault *fault)
{
    for (size_t i = 0; i < inner->count; i++)
        if (!list_has(outer, inner->items[i]))
            return fail(fault, "\"%s\" is not under \"%s\" there", inner->items[i], key);
    return 0;
}

static bool has_from(const struct list *list, size_t from, const char *text)
{
    return from < list->count &&
           list_has(&(struct list){list->items + from, list->count - from}, text);
}

/* The last pattern that matches decides. So each of the outer grant's must be there, and no
 * exception may follow it that does not follow it in the outer grant too. */
static int check_patterns(const struct list *inner, const struct list *outer, const char *key,
                          struct fault *fault)
{
    if (check_subset(outer, inner, key, fault) < 0)
        return -1;
    for (size_t i = 0; i < outer->count; i++) {
        const char *pattern = outer->items[i];
        for (size_t j = inner->count - 1; *pattern != '!' && !equal(inner->items[j], pattern); j--)
            if (*inner->items[j] == '!' && !has_from(outer, i + 1, inner->items[j]))
                return fail(fault, "\"%s\" could lift \"%s\", which is under \"%s\" there",
                            inner->items[j], pattern, key);
    }
    return 0;
}

static bool has_jail_around(const struct grant *outer, const struct grant_entry *entry)
{
    for (size_t i = 0; i < outer->entry_count; i++)
        if (outer->entries[i].tool == entry->tool &&
            grant_is_within(entry->jail, outer->entries[i].jail))
            return true;
    return false;
}

static bool exceeds(uint64_t inner, uint64_t outer)
{
    return outer && (!inner || inner > outer);
}

static int check_within(const struct grant *inner, const struct grant *outer, struct fault *fault)
{
    const struct limits *mine = &inner->limits, *theirs = &outer->limits;

    for (size_t i = 0; i < inner->entry_count; i++) {
        const struct grant_entry *entry = &inner->entries[i];
        /* A server is started to list its tools, even if it may offer none. */
        if (entry->tool == TOOL_MCP && !entry->offered.count)
            return fail(fault, "%s offers no tool; remove it", entry->name);
        /* Under `ask`, an entry lends its jail to commands that it does not list. */
        if (entry->tool == TOOL_TERMINAL_RUN && !entry->command_count &&
            list_has(&inner->ask, entry->name) && !has_jail_around(outer, entry))
            return fail(fault, "%s has no such jail there; remove it", entry->name);
        for (size_t j = 0; j < item_count(entry) && !tool_listed(&inner->never, entry->name); j++) {
            const char *problem = item_problem(inner, (struct item){entry, j}, outer);
            if (problem)
                return fail(fault, "%s \"%s\" %s", entry->name, item_text((struct item){entry, j}),
                            problem);
        }
    }
    if (inner->home_name && !same_text(inner->home_name, outer->home_name))
        return fail(fault, "the home \"%s\" is not the one there", inner->home_name);
    if (exceeds(mine->memory_mib, theirs->memory_mib) ||
        exceeds(mine->processes, theirs->processes) || exceeds(mine->seconds, theirs->seconds) ||
        exceeds(mine->records, theirs->records))
        return fail(fault, "its limits are higher");
    if (check_subset(&outer->never, &inner->never, "never", fault) < 0 ||
        check_patterns(&inner->deny, &outer->deny, "deny", fault) < 0 ||
        check_patterns(&inner->protect, &outer->protect, "protect", fault) < 0 ||
        check_subset(&inner->env, &outer->env, "env", fault) < 0 ||
        check_subset(&inner->ask, &outer->ask, "ask", fault) < 0)
        return -1;
    return check_runtime(inner, outer, fault);
}

bool grant_is_within(const struct grant *inner, const struct grant *outer)
{
    struct fault ignored;
    return check_within(inner, outer, &ignored) == 0;
}

static bool inherits(const struct grant *inner, const struct grant *outer)
{
    return equal(inner->agent, outer->agent) &&
           (inner->witness == WITNESS_ALL || inner->witness == outer->witness);
}

static bool same_file_entry(const struct grant_entry *a, const struct grant_entry *b)
{
    for (size_t i = 0; i < a->scope_count && i < b->scope_count; i++)
        if (!equal(a->scopes[i].path, b->scopes[i].path))
            return false;
    return a->tool == b->tool && a->scope_count == b->scope_count && as_strict(a, b) &&
           as_strict(b, a);
}

/* A jail that is marked as the default gets the agent's mounts, whatever its own rules say. */
static bool has_file_rules_of(const struct grant *jail, const struct grant *grant)
{
    size_t next = 0;

    for (size_t i = 0; i < grant->entry_count; i++)
        if (tool_is_fs(grant->entries[i].tool) &&
            (next == jail->entry_count ||
             !same_file_entry(&jail->entries[next++], &grant->entries[i])))
            return false;
    for (size_t i = 0; i < jail->never.count; i++)
        if (!list_has(&grant->never, jail->never.items[i]))
            return false;
    for (size_t i = 0; i < grant->runtime_count; i++)
        if (i == jail->runtime_count || !equal(jail->runtime[i].path, grant->runtime[i].path))
            return false;
    return lists_equal(&jail->deny, &grant->deny) && lists_equal(&jail->protect, &grant->protect);
}

int grant_check_bounds(const struct grant *grant, struct fault *fault)
{
    const struct grant *bound = grant->within;

    if (bound && check_within(grant, bound, fault) < 0)
        return fail(fault, "this is wider than the grant that it may only narrow: %s", fault->text);
    if (bound && (!inherits(grant, bound) || grant->fds_only < bound->fds_only ||
                  grant->stage < bound->stage))
        return fail(fault, "this does not inherit from the grant that it may only narrow");
    if (bound && grant->keep != bound->keep)
        return fail(fault, "\"keep\" is set by the grant that this may only narrow; remove it");
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->tool == TOOL_TERMINAL_RUN && check_within(entry->jail, grant, fault) < 0)
            return fail(fault, "the \"grant\" of terminal.run is wider than the agent's: %s",
                        fault->text);
        if (entry->jail && (!inherits(entry->jail, grant) ||
                            (entry->jail_is_default && !has_file_rules_of(entry->jail, grant))))
            return fail(fault, "the \"grant\" of %s does not inherit from the agent's",
                        entry->name);
    }
    return 0;
}

static int check_stageable(const struct grant *grant, struct fault *fault)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->tool == TOOL_DB_WRITE && !tool_listed(&grant->never, entry->name))
            return fail(fault, "db.write changes a database at once, which a stage cannot hold "
                               "back; take it out of the grant, or run without a stage");
        if (entry->jail && check_stageable(entry->jail, fault) < 0)
            return -1;
    }
    return 0;
}

int grant_settle_stage(struct grant *grant, struct fault *fault)
{
    grant->stages_protected = grant->stage;
    /* A server with more rights than the agent would obey a hook or a script in the stage. */
    for (size_t i = 0; i < grant->entry_count && grant->stage; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->tool == TOOL_MCP && (entry->secret || !grant_is_within(entry->jail, grant)))
            grant->stages_protected = false;
    }
    for (size_t i = 0; i < grant->entry_count; i++) {
        struct grant *jail = grant->entries[i].jail;
        if (!jail)
            continue;
        jail->stage = grant->stage;
        /* `apply` holds back only what the agent's own grant protects. */
        jail->stages_protected =
            grant->stages_protected && lists_equal(&jail->protect, &grant->protect);
    }
    return grant->stage ? check_stageable(grant, fault) : 0;
}

int grant_check_default(const struct grant *grant, const char *home, struct fault *fault)
{
    const char *cwd = grant->site.cwd;

    if (!grant->builds_on_default || !path_below(home, cwd))
        return 0;
    return fail(fault,
                "the default grant would expose all of %s, %s; change to a project's "
                "folder, name one with -C DIR, or give a --grant",
                cwd,
                equal(cwd, "/")    ? "the root folder"
                : equal(cwd, home) ? "your home folder"
                                   : "which holds your home folder");
}

static bool is_tighter(const struct grant_entry *entry, const struct grant_entry *other)
{
    const struct grant *a = entry->jail, *b = other->jail;

    if (entry->tool != TOOL_TERMINAL_RUN || other->tool != TOOL_TERMINAL_RUN || entry == other)
        return false;
    /* The usual case, which would otherwise compare every scope with every other. */
    if (entry->jail_is_default && other->jail_is_default && lists_equal(&a->env, &b->env) &&
        same_text(a->home_name, b->home_name) && !memcmp(&a->limits, &b->limits, sizeof(a->limits)))
        return false;
    return grant_is_within(a, b) && !grant_is_within(b, a);
}

void grant_rank_jails(struct grant *grant)
{
    struct grant_entry *jailed[GRANT_MAX_JAILS];
    size_t count = 0;

    for (size_t i = 0; i < grant->entry_count && count < COUNT(jailed); i++)
        if (grant->entries[i].jail)
            jailed[count++] = &grant->entries[i];
    for (size_t i = 0; i < count; i++) {
        jailed[i]->jail_bit = UINT64_C(1) << i;
        jailed[i]->looser_jails = 0;
        for (size_t j = 0; j < count; j++)
            jailed[i]->looser_jails |= (uint64_t)is_tighter(jailed[i], jailed[j]) << j;
    }
}
