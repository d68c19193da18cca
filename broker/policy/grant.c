/* Questions about a whole grant, and freeing one. Pure. */
#include "broker/policy/guard.h"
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

bool grant_lets_write(const struct grant *grant, const char *path)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->tool != TOOL_FS_WRITE || tool_listed(&grant->never, entry->name))
            continue;
        for (size_t j = 0; j < entry->scope_count; j++)
            if (scope_covers(&entry->scopes[j], path))
                return guard_path(grant, path, false).kind == GUARD_NONE &&
                       guard_path(grant, path, true).kind == GUARD_NONE;
    }
    return false;
}

bool entry_is_outbound(const struct grant_entry *entry, bool untrusted_only)
{
    if (untrusted_only && entry->trusted)
        return false;
    if (tool_table[entry->tool].traits & TRAIT_OUTBOUND)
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

static void scope_free(struct scope *scope)
{
    free(scope->written);
    free(scope->path);
    free(scope->real);
}

void grant_entry_free(struct grant_entry *entry)
{
    for (size_t i = 0; i < entry->scope_count; i++)
        scope_free(&entry->scopes[i]);
    for (size_t i = 0; i < entry->endpoint_count; i++) {
        free(entry->endpoints[i].written);
        free(entry->endpoints[i].host);
        free(entry->endpoints[i].prefix);
        scope_free(&entry->endpoints[i].socket);
    }
    for (size_t i = 0; i < entry->command_count; i++)
        list_free(&entry->commands[i]);
    for (size_t i = 0; i < entry->database_count; i++) {
        free(entry->databases[i].name);
        scope_free(&entry->databases[i].file);
    }
    if (entry->except)
        grant_entry_free(entry->except);
    void *owned[] = {entry->except, entry->name, entry->secret, entry->scopes,   entry->endpoints,
                     entry->ports,  entry->from, entry->smtp,   entry->commands, entry->databases};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
    list_free(&entry->methods);
    list_free(&entry->to);
    list_free(&entry->command);
    list_free(&entry->offered);
    grant_free(entry->jail);
}

void grant_free(struct grant *grant)
{
    if (!grant)
        return;
    for (size_t i = 0; i < grant->entry_count; i++)
        grant_entry_free(&grant->entries[i]);
    for (size_t i = 0; i < grant->runtime_count; i++)
        scope_free(&grant->runtime[i]);
    struct list *lists[] = {&grant->never,   &grant->ask,   &grant->env,    &grant->deny,
                            &grant->protect, &grant->users, &grant->groups, &grant->files};
    for (size_t i = 0; i < COUNT(lists); i++)
        list_free(lists[i]);
    void *owned[] = {grant->agent,     grant->entries,   grant->runtime,
                     grant->home_name, grant->json,      grant->description,
                     grant->site.cwd,  grant->site.home, grant->site.state};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
    guards_free(grant->guards);
    grant_free(grant->within);
    free(grant);
}
