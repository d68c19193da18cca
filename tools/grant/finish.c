/* Completes a grant once its layers are read: what jails inherit, and the checks that span entries.
 * Pure. */
#include "broker/launcher/grant/bounds.h"
#include "broker/policy/match.h"
#include "tools/grant/load.h"
#include "tools/grant/reader.h"

void add_missing(struct list *list, const struct list *more)
{
    for (size_t i = 0; i < more->count; i++)
        if (!list_has(list, more->items[i]))
            list_add(list, more->items[i]);
}

/* The outer patterns come first and whole, and no exception may follow them. */
static int inherit_patterns(struct list *own, const struct list *outer, struct fault *fault)
{
    AUTO_LIST struct list written = *own;

    *own = (struct list){0};
    for (size_t i = 0; i < outer->count; i++)
        list_add(own, outer->items[i]);
    for (size_t i = 0; i < written.count; i++)
        if (outer->count && written.items[i][0] == '!' && !list_has(outer, written.items[i]))
            return fail(fault, "\"%s\" could lift a pattern that it inherits; remove it",
                        written.items[i]);
    add_missing(own, &written);
    return 0;
}

static void lower(uint64_t *limit, uint64_t outer)
{
    if (outer && (!*limit || *limit > outer))
        *limit = outer;
}

void limits_lower(struct limits *inner, const struct limits *outer)
{
    lower(&inner->memory_mib, outer->memory_mib);
    lower(&inner->cpu_percent, outer->cpu_percent);
    lower(&inner->scratch_mib, outer->scratch_mib);
    lower(&inner->processes, outer->processes);
    lower(&inner->seconds, outer->seconds);
    lower(&inner->records, outer->records);
}

static int inherit(struct grant *inner, const struct grant *outer, struct fault *fault)
{
    if (!inner->is_jail)
        free(take_pointer(&inner->agent));
    if (!inner->agent)
        inner->agent = xstrdup(outer->agent);
    add_missing(&inner->never, &outer->never);
    limits_lower(&inner->limits, &outer->limits);
    if (inner->witness != WITNESS_ALL)
        inner->witness = outer->witness;
    for (size_t i = 0; i < outer->runtime_count; i++)
        scope_copy(APPEND(inner->runtime, inner->runtime_count), &outer->runtime[i]);
    if (inherit_patterns(&inner->deny, &outer->deny, fault) < 0)
        return -1;
    return inherit_patterns(&inner->protect, &outer->protect, fault);
}

static void copy_file_rules(struct grant *jail, const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (!tool_is_fs(entry->tool))
            continue;
        struct grant_entry *copy = grant_add_entry(jail, entry->name);
        copy->origin = entry->origin ? xstrdup(entry->origin) : NULL;
        copy->needs_approval = entry->needs_approval;
        copy->is_private = entry->is_private;
        for (size_t j = 0; j < entry->scope_count; j++)
            scope_copy(APPEND(copy->scopes, copy->scope_count), &entry->scopes[j]);
    }
}

static int finish_jail(struct grant_entry *entry, const struct grant *grant, struct fault *fault)
{
    struct grant *jail = entry->jail;
    bool own_file_rules = jail->deny.count || jail->protect.count || jail->never.count ||
                          jail->runtime_count || jail->fds_only;

    jail->is_jail = true;
    if (entry->jail_is_default) {
        copy_file_rules(jail, grant);
        jail->builds_on_default = grant->builds_on_default;
        add_missing(&jail->env, &grant->env);
    }
    entry->jail_is_default &= !own_file_rules;
    if (inherit(jail, grant, fault) < 0)
        return fail(fault, "the \"grant\" of %s: %s", entry->name, fault->text);
    return 0;
}

static int check_repeated(const struct grant_entry *entry, const struct grant_entry *earlier,
                          struct fault *fault)
{
    if (entry->tool == TOOL_MCP && equal(entry->name, earlier->name) &&
        !lists_equal(&entry->command, &earlier->command))
        return fail(fault, "%s has two different commands; give one another name", entry->name);
    for (size_t i = 0; i < entry->database_count; i++)
        for (size_t j = 0; j < earlier->database_count; j++)
            if (equal(entry->databases[i].name, earlier->databases[j].name) &&
                !same_database(&entry->databases[i], &earlier->databases[j]))
                return fail(fault, "the database \"%s\" names two %s; give one another name",
                            entry->databases[i].name,
                            entry->databases[i].url ? "databases" : "files");
    return 0;
}

static int complete(struct grant *grant, struct fault *fault)
{
    size_t jails = 0;

    if (!grant->agent)
        grant->agent = xstrdup("agent");
    if (grant->within) {
        if (complete(grant->within, fault) < 0 || inherit(grant, grant->within, fault) < 0)
            return -1;
        grant->fds_only |= grant->within->fds_only;
        grant->stage |= grant->within->stage;
        grant->keep |= grant->keeps_less ? 0 : grant->within->keep;
        if (grant->within->undo_mib < grant->undo_mib)
            grant->undo_mib = grant->within->undo_mib;
    }
    for (size_t i = 0; i < grant->entry_count; i++) {
        struct grant_entry *entry = &grant->entries[i];
        if (entry->jail && ++jails > GRANT_MAX_JAILS)
            return fail(fault, "a grant takes at most %d terminal.run and mcp entries; merge some",
                        GRANT_MAX_JAILS);
        if (entry->jail && finish_jail(entry, grant, fault) < 0)
            return -1;
        if (entry->tool == TOOL_NET_LISTEN && grant->fds_only)
            return fail(fault, "under fdsOnly no port exists; remove it, or net.listen");
        for (size_t j = 0; j < i && (entry->tool == TOOL_MCP || entry->databases); j++)
            if (check_repeated(entry, &grant->entries[j], fault) < 0)
                return -1;
    }
    return 0;
}

int grant_finish(struct grant *grant, struct fault *fault)
{
    if (complete(grant, fault) < 0)
        return -1;
    grant_build_guards(grant);
    if ((grant->within && grant_check_bounds(grant->within, fault) < 0) ||
        grant_check_bounds(grant, fault) < 0 || grant_settle_stage(grant, fault) < 0)
        return -1;
    grant_rank_jails(grant);
    return 0;
}

int grant_add_stage(struct grant *grant, struct fault *fault)
{
    AUTO_DOCUMENT json_t *whole = document_load(grant->json, strlen(grant->json), "--stage", fault);

    if (!whole)
        return -1;
    document_set(whole, "stage", json_true());
    free(grant->json);
    grant->json = document_dump(whole, false);
    grant->stage = true;
    return grant_settle_stage(grant, fault);
}
