/* Copies a Grant message into a grant. It trusts the message, which the launcher wrote or
 * broker/compile/decode.c has checked. */
#include "broker/policy/unpack.h"

static char *text_or_null(const char *text)
{
    return *text ? xstrdup(text) : NULL;
}

static struct scope take_scope(const Portero__Scope *from)
{
    return (struct scope){.written = xstrdup(from->written),
                          .path = xstrdup(from->path),
                          .real = text_or_null(from->real),
                          .is_folder = from->is_folder,
                          .optional = from->optional,
                          .absent = from->absent};
}

static void take_endpoints(struct grant_entry *entry, Portero__Endpoint *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Portero__Endpoint *from = items[i];
        struct endpoint *endpoint = APPEND(entry->endpoints, entry->endpoint_count);
        endpoint->written = xstrdup(from->written);
        if (from->socket && entry->tool == TOOL_NET_CONNECT) {
            endpoint->socket = take_scope(from->socket);
            continue;
        }
        endpoint->host = xstrdup(from->host);
        endpoint->wildcard = from->wildcard;
        endpoint->port = (uint16_t)from->port;
        endpoint->prefix = text_or_null(from->prefix);
    }
}

static void take_commands(struct grant_entry *entry, Portero__Argv *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *APPEND(entry->commands, entry->command_count) =
            list_copy(items[i]->words, items[i]->n_words);
}

static struct database take_database(const Portero__NamedDatabase *from)
{
    if (from->file)
        return (struct database){.name = xstrdup(from->name), .file = take_scope(from->file)};
    return (struct database){
        .name = xstrdup(from->name),
        .url = xstrdup(from->url),
        .server = {.tls = true, .host = xstrdup(from->host), .port = (uint16_t)from->port}};
}

static void take_entry(struct grant_entry *entry, const Portero__Entry *from)
{
    *entry = (struct grant_entry){.tool = tool_from_name(from->name),
                                  .name = xstrdup(from->name),
                                  .needs_approval = from->needs_approval,
                                  .is_private = from->is_private,
                                  .trusted = from->trusted,
                                  .secret = text_or_null(from->secret),
                                  .methods = list_copy(from->methods, from->n_methods),
                                  .to = list_copy(from->to, from->n_to),
                                  .from = text_or_null(from->from),
                                  .smtp = text_or_null(from->smtp),
                                  .command = list_copy(from->command, from->n_command),
                                  .offered = list_copy(from->offered, from->n_offered),
                                  .jail_is_default = from->jail_is_default,
                                  .looser_jails = from->looser_jails};
    for (size_t i = 0; i < from->n_scopes; i++)
        *APPEND(entry->scopes, entry->scope_count) = take_scope(from->scopes[i]);
    for (size_t i = 0; i < from->n_ports; i++)
        *APPEND(entry->ports, entry->port_count) =
            (struct port){(uint16_t)from->ports[i], (uint16_t)(from->ports[i] >> 16)};
    for (size_t i = 0; i < from->n_databases; i++)
        *APPEND(entry->databases, entry->database_count) = take_database(from->databases[i]);
    take_endpoints(entry, from->endpoints, from->n_endpoints);
    take_commands(entry, from->commands, from->n_commands);
    if (from->n_except_endpoints || from->n_except_commands) {
        entry->except = xcalloc(1, sizeof(*entry->except));
        take_endpoints(entry->except, from->except_endpoints, from->n_except_endpoints);
        take_commands(entry->except, from->except_commands, from->n_except_commands);
    }
}

struct guards *guards_unpack(const Portero__Rules *rules)
{
    struct guards *guards = xcalloc(1, sizeof(*guards));

    for (size_t i = 0; i < rules->n_guards; i++) {
        const Portero__GuardRule *from = rules->guards[i];
        for (size_t k = 0; k < from->n_keys; k++)
            sieve_add(&guards->sieve, from->keys[k], i);
        *APPEND(guards->rules, guards->count) =
            (struct guard_rule){.pattern = {.base = {.path = text_or_null(from->base_path),
                                                     .real = text_or_null(from->real)},
                                            .parts = list_copy(from->parts, from->n_parts),
                                            .only_folders = from->only_folders,
                                            .only_files = from->only_files},
                                .guard = {from->deny ? GUARD_DENY : GUARD_PROTECT,
                                          xstrdup(from->name), from->built_in, from->liftable},
                                .negated = from->negated};
    }
    return guards;
}

static struct grant *take_rules(const Portero__Grant *message, const Portero__Rules *from,
                                guards_reader *take_guards)
{
    struct grant *grant = xcalloc(1, sizeof(*grant));

    *grant = (struct grant){
        .agent = xstrdup(from->agent),
        .never = list_copy(from->never, from->n_never),
        .ask = list_copy(from->ask, from->n_ask),
        .env = list_copy(from->env, from->n_env),
        .deny = list_copy(from->deny, from->n_deny),
        .protect = list_copy(from->protect, from->n_protect),
        .home_name = text_or_null(from->home_name),
        .fds_only = from->fds_only,
        .stage = from->stage,
        .stages_protected = from->stages_protected,
        .builds_on_default = from->builds_on_default,
        .witness = (enum witness_mode)from->witness,
        .limits = {from->memory_mib, from->processes, from->seconds, from->records,
                   from->cpu_percent, from->scratch_mib},
        .undo_mib = from->undo_mib,
        .keep = from->keep,
        .guards = take_guards(from),
        .site = {xstrdup(message->cwd), xstrdup(message->home), xstrdup(message->state)},
        .description = xstrdup(from->description)};
    for (size_t i = 0; i < from->n_runtime; i++)
        *APPEND(grant->runtime, grant->runtime_count) = take_scope(from->runtime[i]);
    for (size_t i = 0; i < from->n_entries; i++) {
        struct grant_entry *entry = APPEND(grant->entries, grant->entry_count);
        take_entry(entry, from->entries[i]);
        entry->index = i;
    }
    return grant;
}

static struct grant *take_policy(const Portero__Grant *message, const Portero__Policy *from,
                                 guards_reader *take_guards)
{
    struct grant *grant = take_rules(message, from->agent, take_guards);
    size_t jails = 0;

    for (size_t i = 0; i < grant->entry_count; i++) {
        struct grant_entry *entry = &grant->entries[i];
        if (entry->tool == TOOL_TERMINAL_RUN || entry->tool == TOOL_MCP) {
            entry->jail_bit = UINT64_C(1) << jails;
            entry->jail = take_rules(message, from->jails[jails++], take_guards);
            entry->jail->is_jail = true;
        }
    }
    return grant;
}

struct grant *grant_unpack(const Portero__Grant *message, guards_reader *take_guards)
{
    struct grant *grant = take_policy(message, message->policy, take_guards);

    grant->within = message->within ? take_policy(message, message->within, take_guards) : NULL;
    grant->files = list_copy(message->files, message->n_files);
    grant->json = xstrdup(message->text);
    return grant;
}
