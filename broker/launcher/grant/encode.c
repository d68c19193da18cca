/* Turns a grant into a Grant message that owns all that it holds. Trusts the grant. */
#include "broker/launcher/grant/encode.h"

#include "broker/compile/patterns.h"

enum form {
    LOADED,
    RESOLVED,
    COMPILED,
};

static void *message_new(const ProtobufCMessageDescriptor *type)
{
    void *message = xcalloc(1, type->sizeof_message);

    protobuf_c_message_init(type, message);
    return message;
}

static char *copy_text(const char *text)
{
    return text ? xstrdup(text) : (char *)protobuf_c_empty_string;
}

static char **copy_list(const struct list *list, size_t *count)
{
    char **items = NULL;

    for (size_t i = 0; i < list->count; i++)
        *APPEND(items, *count) = xstrdup(list->items[i]);
    return items;
}

static Portero__Scope *encode_scope(const struct scope *scope)
{
    Portero__Scope *to = message_new(&portero__scope__descriptor);

    to->written = copy_text(scope->written);
    to->path = copy_text(scope->path);
    to->optional = scope->optional;
    to->real = copy_text(scope->real);
    to->is_folder = scope->is_folder;
    to->absent = scope->absent;
    return to;
}

static Portero__Endpoint **encode_endpoints(const struct grant_entry *entry, size_t *count)
{
    Portero__Endpoint **items = NULL;

    for (size_t i = 0; entry && i < entry->endpoint_count; i++) {
        const struct endpoint *endpoint = &entry->endpoints[i];
        Portero__Endpoint *to = message_new(&portero__endpoint__descriptor);
        to->written = copy_text(endpoint->written);
        to->host = copy_text(endpoint->host);
        to->wildcard = endpoint->wildcard;
        to->port = endpoint->port;
        to->prefix = copy_text(endpoint->prefix);
        to->socket = endpoint->host ? NULL : encode_scope(&endpoint->socket);
        *APPEND(items, *count) = to;
    }
    return items;
}

static Portero__Argv **encode_commands(const struct grant_entry *entry, size_t *count)
{
    Portero__Argv **items = NULL;

    for (size_t i = 0; entry && i < entry->command_count; i++) {
        Portero__Argv *to = message_new(&portero__argv__descriptor);
        to->words = copy_list(&entry->commands[i], &to->n_words);
        *APPEND(items, *count) = to;
    }
    return items;
}

static Portero__NamedDatabase *encode_database(const struct database *database)
{
    Portero__NamedDatabase *to = message_new(&portero__named_database__descriptor);

    to->name = copy_text(database->name);
    to->file = database->url ? NULL : encode_scope(&database->file);
    to->url = copy_text(database->url);
    to->host = copy_text(database->server.host);
    to->port = database->server.port;
    return to;
}

static Portero__Entry *encode_entry(const struct grant_entry *entry, enum form form)
{
    Portero__Entry *to = message_new(&portero__entry__descriptor);

    to->name = copy_text(entry->name);
    to->needs_approval = entry->needs_approval;
    to->is_private = entry->is_private;
    to->trusted = entry->trusted;
    to->secret = copy_text(entry->secret);
    to->origin = copy_text(form == LOADED ? entry->origin : NULL);
    to->endpoints = encode_endpoints(entry, &to->n_endpoints);
    to->except_endpoints = encode_endpoints(entry->except, &to->n_except_endpoints);
    to->methods = copy_list(&entry->methods, &to->n_methods);
    to->to = copy_list(&entry->to, &to->n_to);
    to->from = copy_text(entry->from);
    to->smtp = copy_text(entry->smtp);
    to->commands = encode_commands(entry, &to->n_commands);
    to->except_commands = encode_commands(entry->except, &to->n_except_commands);
    to->command = copy_list(&entry->command, &to->n_command);
    to->offered = copy_list(&entry->offered, &to->n_offered);
    to->jail_is_default = entry->jail_is_default;
    to->looser_jails = entry->looser_jails;
    for (size_t i = 0; i < entry->scope_count; i++)
        *APPEND(to->scopes, to->n_scopes) = encode_scope(&entry->scopes[i]);
    for (size_t i = 0; i < entry->port_count; i++)
        *APPEND(to->ports, to->n_ports) =
            (uint32_t)entry->ports[i].host << 16 | entry->ports[i].inside;
    for (size_t i = 0; i < entry->database_count; i++)
        *APPEND(to->databases, to->n_databases) = encode_database(&entry->databases[i]);
    return to;
}

static Portero__GuardRule *encode_guard(const struct guard_rule *rule, enum form form)
{
    Portero__GuardRule *to = message_new(&portero__guard_rule__descriptor);

    if (form == COMPILED) {
        struct list keys = pattern_keys(&rule->pattern);
        to->keys = keys.items;
        to->n_keys = keys.count;
        to->base_path = copy_text(rule->pattern.base.path);
        to->parts = copy_list(&rule->pattern.parts, &to->n_parts);
        to->only_folders = rule->pattern.only_folders;
    } else {
        to->root = copy_text(rule->root);
        to->glob = copy_text(rule->glob);
    }
    to->real = copy_text(rule->pattern.base.real);
    to->negated = rule->negated;
    to->only_files = rule->pattern.only_files;
    to->deny = rule->guard.kind == GUARD_DENY;
    to->name = copy_text(rule->guard.rule);
    to->built_in = rule->guard.built_in;
    to->liftable = rule->guard.liftable;
    return to;
}

static Portero__Rules *encode_rules(const struct grant *grant, enum form form)
{
    Portero__Rules *to = message_new(&portero__rules__descriptor);

    to->agent = copy_text(grant->agent);
    to->never = copy_list(&grant->never, &to->n_never);
    to->ask = copy_list(&grant->ask, &to->n_ask);
    to->env = copy_list(&grant->env, &to->n_env);
    to->deny = copy_list(&grant->deny, &to->n_deny);
    to->protect = copy_list(&grant->protect, &to->n_protect);
    to->home_name = copy_text(grant->home_name);
    to->fds_only = grant->fds_only;
    to->stage = grant->stage;
    to->stages_protected = grant->stages_protected;
    to->builds_on_default = grant->builds_on_default;
    to->witness = grant->witness;
    to->memory_mib = (uint32_t)grant->limits.memory_mib;
    to->processes = (uint32_t)grant->limits.processes;
    to->seconds = (uint32_t)grant->limits.seconds;
    to->undo_mib = grant->undo_mib;
    to->keep = grant->keep;
    to->records = grant->limits.records;
    to->cpu_percent = (uint32_t)grant->limits.cpu_percent;
    to->scratch_mib = (uint32_t)grant->limits.scratch_mib;
    for (size_t i = 0; i < grant->entry_count; i++)
        *APPEND(to->entries, to->n_entries) = encode_entry(&grant->entries[i], form);
    for (size_t i = 0; i < grant->runtime_count; i++)
        *APPEND(to->runtime, to->n_runtime) = encode_scope(&grant->runtime[i]);
    for (size_t i = 0; form != LOADED && i < grant->guards->count; i++)
        *APPEND(to->guards, to->n_guards) = encode_guard(&grant->guards->rules[i], form);
    if (form != LOADED)
        to->description = grant_describe_tools(grant);
    return to;
}

static Portero__Policy *encode_policy(const struct grant *grant, enum form form)
{
    Portero__Policy *to = message_new(&portero__policy__descriptor);

    to->agent = encode_rules(grant, form);
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail)
            *APPEND(to->jails, to->n_jails) = encode_rules(grant->entries[i].jail, form);
    return to;
}

static Portero__Grant *encode_grant(const struct grant *grant, enum form form, struct fault *fault)
{
    size_t most = (size_t)GRANT_MAX_MESSAGE * (form == LOADED ? 1 : 2);
    AUTO_MESSAGE Portero__Grant *to = message_new(&portero__grant__descriptor);

    to->policy = encode_policy(grant, form);
    to->within = grant->within && form == LOADED ? encode_policy(grant->within, LOADED) : NULL;
    to->cwd = copy_text(grant->site.cwd);
    to->home = copy_text(grant->site.home);
    to->state = copy_text(grant->site.state);
    to->files = copy_list(&grant->files, &to->n_files);
    to->text = copy_text(grant->json);
    if (portero__grant__get_packed_size(to) <= most)
        return take_pointer(&to);
    fault_set(fault, 0,
              "the grant takes more than %zu MiB once each jail has its copy of the rules; merge "
              "some terminal.run entries, or name fewer paths",
              most / MIB);
    return NULL;
}

Portero__Grant *grant_encode(const struct grant *grant, struct fault *fault)
{
    return encode_grant(grant, LOADED, fault);
}

Portero__Grant *grant_encode_resolved(const struct grant *grant, struct fault *fault)
{
    return encode_grant(grant, RESOLVED, fault);
}

Portero__Grant *grant_encode_compiled(const struct grant *grant, struct fault *fault)
{
    return encode_grant(grant, COMPILED, fault);
}
