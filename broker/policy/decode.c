/* Turns a Grant message into a grant. Under the system broker the message may come from a loader
 * that a caller has subverted, so this checks every form that later code relies on: paths are
 * absolute and clean, names are safe as file names, hosts are canonical, and an entry has only the
 * lists of its tool. Whether the grant is too wide is the launcher's question. */
#include "broker/policy/decode.h"

#include <limits.h>

#include "broker/policy/guard.h"
#include "broker/policy/request.h"
#include "proto/path.h"

/* A flaw is noted and decoding goes on, so that there is one way out. */
struct decoder {
    const Portero__Grant *message;
    const char *flaw;
};

static bool require(struct decoder *decoder, bool holds, const char *what)
{
    if (!holds)
        decoder->flaw = what;
    return holds;
}

static char *text_or_null(const char *text)
{
    return *text ? xstrdup(text) : NULL;
}

static struct list list_of(char *const *items, size_t count)
{
    struct list list = {0};

    for (size_t i = 0; i < count; i++)
        list_add(&list, items[i]);
    return list;
}

static char *take_path(struct decoder *decoder, const char *text, bool optional)
{
    AUTO_FREE char *clean = *text == '/' ? path_clean(xstrdup(text)) : NULL;

    require(decoder, clean ? equal(clean, text) : optional && !*text, "path");
    return take_pointer(&clean);
}

static char *take_name(struct decoder *decoder, const char *text, bool optional)
{
    require(decoder, name_is_valid(text) || (optional && !*text), "name");
    return text_or_null(text);
}

static struct scope take_scope(struct decoder *decoder, const Portero__Scope *from)
{
    require(decoder, from && strlen(from->path) < PATH_MAX, "scope");
    if (!from)
        return (struct scope){0};
    return (struct scope){.written = xstrdup(from->written),
                          .path = take_path(decoder, from->path, false),
                          .real = take_path(decoder, from->real, true),
                          .is_folder = from->is_folder,
                          .optional = from->optional,
                          .absent = from->absent};
}

static bool is_canonical(char *host)
{
    AUTO_FREE char *authority = url_authority(&(struct url){.host = host, .port = 1});
    struct url url;
    bool same =
        url_parse_authority(&url, authority, 0, &(struct fault){0}) == 0 && equal(url.host, host);

    url_free(&url);
    return same;
}

static void take_endpoints(struct decoder *decoder, struct grant_entry *entry,
                           Portero__Endpoint *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Portero__Endpoint *from = items[i];
        struct endpoint *endpoint = APPEND(entry->endpoints, entry->endpoint_count);
        endpoint->written = xstrdup(from->written);
        if (from->socket && entry->tool == TOOL_NET_CONNECT) {
            endpoint->socket = take_scope(decoder, from->socket);
            continue;
        }
        require(decoder,
                is_canonical(from->host) && from->port <= UINT16_MAX &&
                    (entry->tool == TOOL_NET_CONNECT ? from->port && !*from->prefix
                                                     : !*from->prefix || *from->prefix == '/'),
                "host");
        endpoint->host = xstrdup(from->host);
        endpoint->wildcard = from->wildcard;
        endpoint->port = (uint16_t)from->port;
        endpoint->prefix = text_or_null(from->prefix);
    }
}

static void take_commands(struct decoder *decoder, struct grant_entry *entry,
                          Portero__Argv *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (require(decoder, items[i]->n_words, "command"))
            *APPEND(entry->commands, entry->command_count) =
                list_of(items[i]->words, items[i]->n_words);
}

static bool has_only_own_keys(const Portero__Entry *from, enum tool_id tool)
{
    enum target target = tool_table[tool].target;
    bool is_mail = target == TARGET_RECIPIENTS;

    return target != TARGET_NONE &&
           (target == TARGET_PATH || !(from->n_scopes || from->is_private)) &&
           (target == TARGET_URL || target == TARGET_ADDRESS ||
            !(from->n_endpoints || from->n_except_endpoints)) &&
           (tool == TOOL_WEB_REQUEST || !from->n_methods) &&
           (target == TARGET_URL || is_mail || !*from->secret) &&
           (target == TARGET_PORT || !from->n_ports) &&
           (is_mail ? from->needs_approval : !(from->n_to || *from->from || *from->smtp)) &&
           (target == TARGET_COMMAND ||
            !(from->n_commands || from->n_except_commands || from->jail_is_default)) &&
           (target == TARGET_DATABASE || !from->n_databases) &&
           (target == TARGET_SERVER_TOOL ? from->n_command : !(from->n_command || from->n_offered));
}

static void take_entry(struct decoder *decoder, struct grant_entry *entry,
                       const Portero__Entry *from)
{
    *entry = (struct grant_entry){.tool = tool_from_name(from->name),
                                  .name = xstrdup(from->name),
                                  .needs_approval = from->needs_approval,
                                  .is_private = from->is_private,
                                  .trusted = from->trusted,
                                  .secret = take_name(decoder, from->secret, true),
                                  .methods = list_of(from->methods, from->n_methods),
                                  .to = list_of(from->to, from->n_to),
                                  .from = text_or_null(from->from),
                                  .smtp = text_or_null(from->smtp),
                                  .command = list_of(from->command, from->n_command),
                                  .offered = list_of(from->offered, from->n_offered),
                                  .jail_is_default = from->jail_is_default,
                                  .looser_jails = from->looser_jails};
    require(decoder, has_only_own_keys(from, entry->tool), "entry");
    for (size_t i = 0; i < from->n_to; i++)
        require(decoder, address_is_valid(from->to[i]), "address");
    for (size_t i = 0; i < from->n_scopes; i++)
        *APPEND(entry->scopes, entry->scope_count) = take_scope(decoder, from->scopes[i]);
    for (size_t i = 0; i < from->n_ports; i++)
        if (require(decoder, (uint16_t)from->ports[i], "port"))
            *APPEND(entry->ports, entry->port_count) =
                (struct port){(uint16_t)from->ports[i], (uint16_t)(from->ports[i] >> 16)};
    for (size_t i = 0; i < from->n_databases; i++)
        *APPEND(entry->databases, entry->database_count) =
            (struct database){take_name(decoder, from->databases[i]->name, false),
                              take_scope(decoder, from->databases[i]->file)};
    take_endpoints(decoder, entry, from->endpoints, from->n_endpoints);
    take_commands(decoder, entry, from->commands, from->n_commands);
    if (from->n_except_endpoints || from->n_except_commands) {
        entry->except = xcalloc(1, sizeof(*entry->except));
        take_endpoints(decoder, entry->except, from->except_endpoints, from->n_except_endpoints);
        take_commands(decoder, entry->except, from->except_commands, from->n_except_commands);
    }
}

static struct guards *take_guards(struct decoder *decoder, const Portero__Rules *rules)
{
    struct guards *guards = xcalloc(1, sizeof(*guards));

    for (size_t i = 0; i < rules->n_guards; i++) {
        const Portero__GuardRule *from = rules->guards[i];
        AUTO_FREE char *root = take_path(decoder, from->root, true);
        struct guard guard = {from->deny ? GUARD_DENY : GUARD_PROTECT, from->name, from->built_in,
                              from->liftable};
        struct pattern *pattern =
            &guards_add(guards, root, from->glob, guard, from->negated)->pattern;
        pattern->only_files = from->only_files;
        pattern->base.real = take_path(decoder, from->real, true);
    }
    guards_index(guards);
    return guards;
}

static struct grant *take_rules(struct decoder *decoder, const Portero__Rules *from, bool is_jail)
{
    struct grant *grant = xcalloc(1, sizeof(*grant));

    *grant =
        (struct grant){.agent = xstrdup(from->agent),
                       .never = list_of(from->never, from->n_never),
                       .ask = list_of(from->ask, from->n_ask),
                       .env = list_of(from->env, from->n_env),
                       .deny = list_of(from->deny, from->n_deny),
                       .protect = list_of(from->protect, from->n_protect),
                       .home_name = take_name(decoder, from->home_name, true),
                       .fds_only = from->fds_only,
                       .stage = from->stage,
                       .stages_protected = from->stages_protected,
                       .is_jail = is_jail,
                       .builds_on_default = from->builds_on_default,
                       .witness = (enum witness_mode)from->witness,
                       .limits = {from->memory_mib, from->processes, from->seconds, from->records},
                       .undo_mib = from->undo_mib,
                       .guards = take_guards(decoder, from),
                       .site = {take_path(decoder, decoder->message->cwd, false),
                                take_path(decoder, decoder->message->home, false),
                                take_path(decoder, decoder->message->state, false)},
                       .description = xstrdup(from->description)};
    require(decoder, from->witness <= WITNESS_OFF && !(is_jail && from->n_ask), "setting");
    for (size_t i = 0; i < from->n_runtime; i++)
        *APPEND(grant->runtime, grant->runtime_count) = take_scope(decoder, from->runtime[i]);
    for (size_t i = 0; i < from->n_entries; i++) {
        struct grant_entry *entry = APPEND(grant->entries, grant->entry_count);
        take_entry(decoder, entry, from->entries[i]);
        entry->index = i;
        require(decoder,
                !is_jail || (entry->tool != TOOL_TERMINAL_RUN && entry->tool != TOOL_MCP &&
                             entry->tool != TOOL_NET_LISTEN),
                "jail");
    }
    return grant;
}

static struct grant *take_policy(struct decoder *decoder, const Portero__Policy *from)
{
    if (!require(decoder, from && from->agent && from->n_jails <= GRANT_MAX_JAILS, "policy"))
        return NULL;

    struct grant *grant = take_rules(decoder, from->agent, false);
    size_t jails = 0;
    for (size_t i = 0; i < grant->entry_count; i++) {
        struct grant_entry *entry = &grant->entries[i];
        if ((entry->tool == TOOL_TERMINAL_RUN || entry->tool == TOOL_MCP) &&
            require(decoder, jails < from->n_jails, "jail")) {
            entry->jail_bit = UINT64_C(1) << jails;
            entry->jail = take_rules(decoder, from->jails[jails++], true);
        }
    }
    return grant;
}

int grant_decode(struct grant **grant, const Portero__Grant *message, struct fault *fault)
{
    struct decoder decoder = {.message = message};

    if ((*grant = take_policy(&decoder, message ? message->policy : NULL))) {
        (*grant)->within = message->within ? take_policy(&decoder, message->within) : NULL;
        (*grant)->files = list_of(message->files, message->n_files);
        (*grant)->json = xstrdup(message->text);
    }
    if (decoder.flaw)
        return fail(fault, "the loaded grant holds a malformed %s; reinstall Portero",
                    decoder.flaw);
    return 0;
}
