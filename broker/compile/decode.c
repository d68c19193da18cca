/* Checks a Grant message, and turns it into a grant. Under the system broker the message may come
 * from a loader that a caller has subverted, so this checks every form that later code relies on:
 * paths are absolute and clean, names are safe as file names, hosts are canonical, and an entry has
 * only the lists of its tool. Whether the grant is too wide is the launcher's question. */
#include "broker/compile/decode.h"

#include <limits.h>

#include "broker/compile/patterns.h"
#include "broker/policy/request.h"
#include "broker/policy/unpack.h"
#include "proto/path.h"
#include "proto/text.h"

/* A flaw is noted and checking goes on, so that there is one way out. */
static bool require(const char **flaw, bool holds, const char *what)
{
    if (!holds)
        *flaw = what;
    return holds;
}

static void check_path(const char **flaw, const char *text, bool optional)
{
    AUTO_FREE char *clean = *text == '/' ? path_clean(xstrdup(text)) : NULL;

    require(flaw, clean ? equal(clean, text) : optional && !*text, "path");
}

static void check_name(const char **flaw, const char *text, bool optional)
{
    require(flaw, name_is_valid(text) || (optional && !*text), "name");
}

/* It goes into records as it is. */
static void check_agent(const char **flaw, const char *name)
{
    AUTO_BUF struct buf shown = BUF(AGENT_MAX_LENGTH);

    text_escape(&shown, name, strlen(name));
    require(flaw, *name && !shown.failed && equal(buf_text(&shown), name), "name");
}

static void check_scope(const char **flaw, const Portero__Scope *scope)
{
    require(flaw, scope && strlen(scope->path) < PATH_MAX, "scope");
    if (!scope)
        return;
    check_path(flaw, scope->path, false);
    check_path(flaw, scope->real, true);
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

static void check_endpoints(const char **flaw, bool are_tunnels, Portero__Endpoint *const *items,
                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Portero__Endpoint *from = items[i];
        if (from->socket && are_tunnels)
            check_scope(flaw, from->socket);
        else
            require(flaw,
                    is_canonical(from->host) && from->port <= UINT16_MAX &&
                        (are_tunnels ? from->port && !*from->prefix
                                     : !*from->prefix || *from->prefix == '/'),
                    "host");
    }
}

/* The worker takes only the role and the database's name from the URL. */
static void check_database(const char **flaw, const Portero__NamedDatabase *from)
{
    check_name(flaw, from->name, false);
    if (from->file)
        check_scope(flaw, from->file);
    else
        require(flaw,
                strchr(from->url, '/') && is_canonical(from->host) && from->port &&
                    from->port <= UINT16_MAX,
                "database");
}

static void check_commands(const char **flaw, Portero__Argv *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        require(flaw, items[i]->n_words, "command");
}

static bool has_only_own_keys(const Portero__Entry *from, enum tool_id tool)
{
    enum target target = tool_table[tool].target;
    bool is_mail = target == TARGET_RECIPIENTS;

    return target != TARGET_NONE && (target == TARGET_PATH || !from->n_scopes) &&
           (target == TARGET_PATH || target == TARGET_DATABASE || !from->is_private) &&
           (target == TARGET_URL || target == TARGET_ADDRESS ||
            !(from->n_endpoints || from->n_except_endpoints)) &&
           (tool == TOOL_WEB_REQUEST || !from->n_methods) &&
           (target == TARGET_URL || target == TARGET_DATABASE || is_mail || !*from->secret) &&
           (target == TARGET_PORT || !from->n_ports) &&
           (is_mail ? from->needs_approval : !(from->n_to || *from->from || *from->smtp)) &&
           (target == TARGET_COMMAND ||
            !(from->n_commands || from->n_except_commands || from->jail_is_default)) &&
           (target == TARGET_DATABASE || !from->n_databases) &&
           (target == TARGET_SERVER_TOOL ? from->n_command : !(from->n_command || from->n_offered));
}

static void check_entry(const char **flaw, const Portero__Entry *from, enum tool_id tool)
{
    check_name(flaw, from->secret, true);
    require(flaw, has_only_own_keys(from, tool), "entry");
    for (size_t i = 0; i < from->n_to; i++)
        require(flaw, address_is_valid(from->to[i]), "address");
    for (size_t i = 0; i < from->n_scopes; i++)
        check_scope(flaw, from->scopes[i]);
    for (size_t i = 0; i < from->n_ports; i++)
        require(flaw, (uint16_t)from->ports[i], "port");
    for (size_t i = 0; i < from->n_databases; i++)
        check_database(flaw, from->databases[i]);
    check_endpoints(flaw, tool == TOOL_NET_CONNECT, from->endpoints, from->n_endpoints);
    check_commands(flaw, from->commands, from->n_commands);
    check_endpoints(flaw, false, from->except_endpoints, from->n_except_endpoints);
    check_commands(flaw, from->except_commands, from->n_except_commands);
}

/* Returns how many of its entries have a jail. */
static size_t check_rules(const char **flaw, const Portero__Rules *from, bool is_jail)
{
    size_t jails = 0;

    check_agent(flaw, from->agent);
    check_name(flaw, from->home_name, true);
    for (size_t i = 0; i < from->n_guards; i++) {
        check_path(flaw, from->guards[i]->root, true);
        check_path(flaw, from->guards[i]->real, true);
    }
    require(flaw, from->witness <= WITNESS_WRITES && !(is_jail && from->n_ask), "setting");
    for (size_t i = 0; i < from->n_runtime; i++)
        check_scope(flaw, from->runtime[i]);
    for (size_t i = 0; i < from->n_entries; i++) {
        enum tool_id tool = tool_from_name(from->entries[i]->name);
        bool has_jail = tool == TOOL_TERMINAL_RUN || tool == TOOL_MCP;
        check_entry(flaw, from->entries[i], tool);
        require(flaw, !is_jail || (!has_jail && tool != TOOL_NET_LISTEN && tool != TOOL_AGENT_RUN),
                "jail");
        jails += has_jail;
    }
    return jails;
}

static void check_policy(const char **flaw, const Portero__Policy *from)
{
    if (!require(flaw, from && from->agent && from->n_jails <= GRANT_MAX_JAILS, "policy"))
        return;
    size_t jails = check_rules(flaw, from->agent, false);
    for (size_t i = 0; i < jails && require(flaw, i < from->n_jails, "jail"); i++)
        check_rules(flaw, from->jails[i], true);
}

/* Returns what is malformed, or NULL. */
static const char *find_flaw(const Portero__Grant *message)
{
    const char *flaw = NULL;

    if (!message)
        return "policy";
    check_path(&flaw, message->cwd, false);
    check_path(&flaw, message->home, false);
    check_path(&flaw, message->state, false);
    check_policy(&flaw, message->policy);
    if (message->within)
        check_policy(&flaw, message->within);
    return flaw;
}

/* From their text alone: a compiled form in the message is not believed. */
static struct guards *compile_guards(const Portero__Rules *rules)
{
    struct guards *guards = xcalloc(1, sizeof(*guards));

    for (size_t i = 0; i < rules->n_guards; i++) {
        const Portero__GuardRule *from = rules->guards[i];
        struct guard guard = {from->deny ? GUARD_DENY : GUARD_PROTECT, from->name, from->built_in,
                              from->liftable};
        struct pattern *pattern =
            &guards_add(guards, *from->root ? from->root : NULL, from->glob, guard, from->negated)
                 ->pattern;
        pattern->only_files = from->only_files;
        pattern->base.real = *from->real ? xstrdup(from->real) : NULL;
    }
    guards_index(guards);
    return guards;
}

static void take_origins(struct grant *grant, const Portero__Rules *rules, Portero__Rules **jails)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        struct grant_entry *entry = &grant->entries[i];
        if (*rules->entries[i]->origin)
            entry->origin = xstrdup(rules->entries[i]->origin);
        if (entry->jail && jails)
            take_origins(entry->jail, *jails++, NULL);
    }
}

int grant_decode(struct grant **grant, const Portero__Grant *message, struct fault *fault)
{
    const char *flaw = find_flaw(message);

    *grant = flaw ? NULL : grant_unpack(message, compile_guards);
    if (!flaw)
        take_origins(*grant, message->policy->agent, message->policy->jails);
    return flaw ? fail(fault, "the loaded grant holds a malformed %s; reinstall Portero", flaw) : 0;
}
