/* Checks that one grant is no wider than another: a jail's than the agent's, a caller's than a
 * system profile. When in doubt it says that it is wider. Pure. */
#include "broker/launcher/grant/bounds.h"

#include "broker/policy/guard.h"
#include "broker/policy/match.h"
#include "proto/path.h"

/* Whether the inner grant has a strict enough entry of its own on all of that item. */
static bool repeats(const struct grant *inner, struct item strict)
{
    for (size_t i = 0; i < inner->entry_count; i++) {
        const struct grant_entry *entry = &inner->entries[i];
        for (size_t j = 0; j < item_count(entry) && equal(entry->name, strict.entry->name); j++)
            if (entry_as_strict(entry, strict.entry) &&
                item_relate((struct item){entry, j}, strict) == CONTAINS)
                return true;
    }
    return false;
}

static bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
    return same_text(a->host, b->host) && a->wildcard == b->wildcard && a->port == b->port &&
           same_text(a->prefix, b->prefix);
}

static bool share_a_name(const struct endpoint *a, const struct endpoint *b)
{
    return a->host && b->host &&
           (equal(a->host, b->host) || endpoint_has_name(a, b->host) ||
            endpoint_has_name(b, a->host));
}

/* Whether the entry itself makes each exception that touches this item of it. */
static bool keeps_exceptions(struct item item, const struct grant_entry *outer, bool host_by_host)
{
    const struct grant_entry *theirs = outer->except, *own = item.entry->except;

    for (size_t i = 0; theirs && i < item_count(theirs); i++) {
        /* An exception also matches a program that is named with its folder. */
        bool kept = theirs->commands && item.entry->commands &&
                    !strchr(item.entry->commands[item.index].items[0], '/') &&
                    item_relate((struct item){theirs, i}, item) == APART;
        kept |= host_by_host && theirs->endpoints && item.entry->endpoints &&
                !share_a_name(&theirs->endpoints[i], &item.entry->endpoints[item.index]);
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

const char *item_exceeds(const struct grant *inner, struct item item, const struct grant *outer,
                         bool host_by_host, const struct grant_entry **by)
{
    const struct grant_entry *entry = item.entry;
    bool contained = false;

    for (size_t i = 0; i < outer->entry_count; i++) {
        const struct grant_entry *wide = *by = &outer->entries[i];
        if (entries_comparable(wide, entry) && !keeps_exceptions(item, wide, host_by_host))
            return "has an \"except\" there; say the same here";
        for (size_t j = 0; j < item_count(wide) && entries_comparable(wide, entry); j++) {
            enum relation relation = item_relate((struct item){wide, j}, item);
            if (relation && !entry_as_strict(entry, wide) &&
                !repeats(inner, (struct item){wide, j}))
                return "is private, needs approval or is not trusted there; say the same here";
            contained |= relation == CONTAINS && !tool_listed(&outer->never, wide->name) &&
                         (!entry->secret || same_text(entry->secret, wide->secret)) &&
                         (!entry->jail || grant_is_within(entry->jail, wide->jail));
        }
    }
    *by = NULL;
    return contained ? NULL : "is not granted there; remove it, or grant it there too";
}

static const char *item_problem(const struct grant *inner, struct item item,
                                const struct grant *outer)
{
    const struct scope *scopes = item.entry->scopes;
    const struct grant_entry *by;

    if (scopes && !scope_root(&scopes[item.index]))
        return NULL;
    const char *problem = item_exceeds(inner, item, outer, false, &by);
    if (!problem && scopes && lifts_more(inner, item, outer))
        return "is under a built-in deny or protect rule there";
    return problem;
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
        exceeds(mine->records, theirs->records) ||
        exceeds(mine->cpu_percent, theirs->cpu_percent) ||
        exceeds(mine->scratch_mib, theirs->scratch_mib))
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
    return (inner->is_jail || equal(inner->agent, outer->agent)) &&
           (inner->witness == WITNESS_ALL || inner->witness == outer->witness);
}

static bool same_file_entry(const struct grant_entry *a, const struct grant_entry *b)
{
    for (size_t i = 0; i < a->scope_count && i < b->scope_count; i++)
        if (!equal(a->scopes[i].path, b->scopes[i].path))
            return false;
    return a->tool == b->tool && a->scope_count == b->scope_count && entry_as_strict(a, b) &&
           entry_as_strict(b, a);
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
