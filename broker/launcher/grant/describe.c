/* What a grant allows, as the agent may see it: in a grant's own form, with absolute paths, and
 * without servers' commands, mail servers or jails' grants. */
#include "broker/policy/inner.h"

static void set_list(json_t *object, const char *key, const struct list *list)
{
    for (size_t i = 0; i < list->count; i++)
        document_append(object, key, document_string(list->items[i]));
}

static void set_flag(json_t *object, const char *key, bool flag)
{
    if (flag)
        document_set(object, key, json_true());
}

static json_t *describe_entry(const struct grant_entry *entry)
{
    json_t *object = document_made(json_object());

    document_set(object, "name", document_string(entry->name));
    for (size_t i = 0; i < entry->scope_count; i++)
        if (scope_root(&entry->scopes[i]))
            document_append(object, "scope", document_string(scope_root(&entry->scopes[i])));
    for (size_t i = 0; i < entry->endpoint_count; i++)
        document_append(object, "allowlist", document_string(entry->endpoints[i].written));
    for (size_t i = 0; i < entry->port_count; i++)
        document_append(object, "ports", json_integer(entry->ports[i]));
    for (size_t i = 0; i < entry->command_count; i++) {
        AUTO_DOCUMENT json_t *holder = document_made(json_object());
        set_list(holder, "argv", &entry->commands[i]);
        document_append(object, "allowlist", json_incref(json_object_get(holder, "argv")));
    }
    if (entry->database_count)
        document_set(object, "databases", json_object());
    for (size_t i = 0; i < entry->database_count; i++)
        document_set(json_object_get(object, "databases"), entry->databases[i].name,
                     document_string(entry->databases[i].file.written));
    set_list(object, "allowlist", &entry->offered);
    set_list(object, "methods", &entry->methods);
    set_list(object, "to", &entry->to);
    set_flag(object, "private", entry->is_private);
    set_flag(object, "trusted", entry->trusted);
    document_set(object, "requiresHumanApproval", json_boolean(entry->needs_approval));
    return object;
}

char *grant_describe_tools(const struct grant *grant)
{
    AUTO_DOCUMENT json_t *object = document_made(json_object());

    document_set(object, "agent", document_string(grant->agent));
    document_set(object, "cwd", document_string(grant->site.cwd));
    document_set(object, "tools", json_array());
    for (size_t i = 0; i < grant->entry_count; i++)
        if (!tool_listed(&grant->never, grant->entries[i].name))
            document_append(object, "tools", describe_entry(&grant->entries[i]));
    set_list(object, "never", &grant->never);
    set_list(object, "ask", &grant->ask);
    set_list(object, "deny", &grant->deny);
    set_list(object, "protect", &grant->protect);
    set_flag(object, "fdsOnly", grant->fds_only);
    return document_dump(object, false);
}
