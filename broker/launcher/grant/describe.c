/* What a grant allows, as the agent may see it: in a grant's own form, with absolute paths, and
 * without servers' commands, mail servers or jails' grants. */
#include "broker/launcher/grant/encode.h"
#include "proto/json_values.h"

static void add_list(struct buf *out, const char *key, const struct list *list)
{
    if (list->count)
        json_add_texts(out, key, list->items, list->count);
}

static void add_flag(struct buf *out, const char *key, bool flag)
{
    if (flag)
        json_add_bool(out, key, true);
}

static void describe_items(struct buf *out, const struct grant_entry *entry)
{
    AUTO_LIST struct list scopes = {0};

    for (size_t i = 0; i < entry->scope_count; i++)
        if (scope_root(&entry->scopes[i]))
            list_add(&scopes, scope_root(&entry->scopes[i]));
    add_list(out, "scope", &scopes);
    if (entry->endpoint_count || entry->command_count || entry->port_count) {
        json_begin_array(out, entry->port_count ? "ports" : "allowlist");
        for (size_t i = 0; i < entry->endpoint_count; i++)
            json_add_text(out, NULL, entry->endpoints[i].written);
        for (size_t i = 0; i < entry->command_count; i++)
            add_list(out, NULL, &entry->commands[i]);
        for (size_t i = 0; i < entry->port_count; i++)
            json_add_uint(out, NULL, entry->ports[i].inside);
        json_end_array(out);
    }
    if (entry->database_count) {
        json_begin_object(out, "databases");
        for (size_t i = 0; i < entry->database_count; i++)
            json_add_text(out, entry->databases[i].name,
                          entry->databases[i].url ? entry->databases[i].url
                                                  : entry->databases[i].file.written);
        json_end_object(out);
    }
    add_list(out, "allowlist", &entry->offered);
}

static void describe_entry(struct buf *out, const struct grant_entry *entry)
{
    json_begin_object(out, NULL);
    json_add_text(out, "name", entry->name);
    describe_items(out, entry);
    add_list(out, "methods", &entry->methods);
    add_list(out, "to", &entry->to);
    if (entry->secret && tool_is_web(entry->tool)) /* a sub-agent gets it only by this name */
        json_add_text(out, "secret", entry->secret);
    add_flag(out, "private", entry->is_private);
    add_flag(out, "trusted", entry->trusted);
    json_add_bool(out, "requiresHumanApproval", entry->needs_approval);
    json_end_object(out);
}

char *grant_describe_tools(const struct grant *grant)
{
    AUTO_BUF struct buf out = BUF(256 * MIB);

    json_begin_object(&out, NULL);
    json_add_text(&out, "agent", grant->agent);
    json_add_text(&out, "cwd", grant->site.cwd);
    json_begin_array(&out, "tools");
    for (size_t i = 0; i < grant->entry_count; i++)
        if (!tool_listed(&grant->never, grant->entries[i].name))
            describe_entry(&out, &grant->entries[i]);
    json_end_array(&out);
    add_list(&out, "never", &grant->never);
    add_list(&out, "ask", &grant->ask);
    add_list(&out, "deny", &grant->deny);
    add_list(&out, "protect", &grant->protect);
    add_flag(&out, "fdsOnly", grant->fds_only);
    add_flag(&out, "stage", grant->stage);
    json_end_object(&out);
    if (out.failed)
        die("out of memory");
    return xstrdup(buf_text(&out));
}
