/* Questions about a whole grant. Pure. */
#include "broker/policy/guard.h"
#include "broker/policy/match.h"
#include "proto/path.h"

bool scope_is_relative(const struct scope *scope)
{
    const char *written = scope->written;
    return written[0] != '/' && !equal(written, "~") && !starts_with(written, "~/");
}

bool scope_covers(const struct scope *scope, const char *path)
{
    const char *root = scope_root(scope);
    return root && path_below(path, root);
}

void grant_set_parent(struct grant *grant, const struct grant *parent, uint32_t number)
{
    grant->parent = parent;
    grant->number = number;
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail)
            grant_set_parent(grant->entries[i].jail, grant, number);
}

bool grant_lets_write(const struct grant *grant, const char *path)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->tool == TOOL_FS_WRITE && !tool_listed(&grant->never, entry->name) &&
            entry_find_scope(entry, path))
            return guard_path(grant, path, false).kind == GUARD_NONE &&
                   guard_path(grant, path, true).kind == GUARD_NONE;
    }
    return false;
}

const char *scopes_root_of(const struct scope *scopes, size_t count, const char *path,
                           const char *root)
{
    for (size_t i = 0; i < count; i++)
        if (scopes[i].real && path_below(path, scopes[i].real) &&
            (!root || strlen(scopes[i].real) > strlen(root)))
            root = scopes[i].real;
    return root;
}

const char *grant_root_of(const struct grant *grant, const char *path)
{
    const char *root = scopes_root_of(grant->runtime, grant->runtime_count, path, NULL);

    for (size_t i = 0; i < grant->entry_count; i++)
        root = scopes_root_of(grant->entries[i].scopes, grant->entries[i].scope_count, path, root);
    return root;
}

bool entry_is_outbound(const struct grant_entry *entry, bool untrusted_only)
{
    if (untrusted_only && entry->trusted)
        return false;
    if (tool_table[entry->tool].traits & TRAIT_OUTBOUND)
        return true;
    for (size_t i = 0; i < entry->database_count && !entry->is_private; i++)
        if (entry->databases[i].url)
            return true;
    for (size_t i = 0; entry->jail && i < entry->jail->entry_count; i++)
        if (entry_is_outbound(&entry->jail->entries[i], untrusted_only))
            return true;
    return false;
}

bool grant_asks_for_web(const struct grant *grant)
{
    return list_has(&grant->ask, "web.get") || list_has(&grant->ask, "web.request");
}
