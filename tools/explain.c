/* Says what a resolved grant allows. It asks `decide` and the guards rather than reading the
 * entries alone, so that it tells what would happen. */
#include "tools/explain.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdarg.h>

#include "broker/policy/advice.h"
#include "broker/policy/decide.h"
#include "broker/policy/guard.h"
#include "broker/policy/match.h"
#include "broker/shared/document.h"
#include "proto/path.h"
#include "proto/surroundings.h"
#include "proto/text.h"

void explain_line(FILE *out, int indent, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    AUTO_BUF struct buf shown = BUF(256 * MIB);
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        die("out of memory");
    text_escape(&shown, text, (size_t)length);
    fprintf(out, "%*s%s\n", indent, "", buf_text(&shown));
}
#define say(...) explain_line(stdout, __VA_ARGS__)

int explain_site(struct grant_site *site, const char *folder, struct fault *fault)
{
    const char *home = getenv("HOME");

    if (!home || *home != '/') {
        const struct passwd *user = getpwuid(getuid());
        home = user ? user->pw_dir : "/nonexistent";
    }
    site->home = path_clean(xstrdup(home));
    site->state = place_state(fault);
    site->cwd = realpath(folder, NULL);
    AUTO_CLOSE int opened = site->cwd ? open(site->cwd, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    return opened >= 0 ? 0 : fail_errno(fault, "cannot use %s as the working directory", folder);
}

void explain_site_free(struct grant_site *site)
{
    free(site->cwd);
    free(site->home);
    free(site->state);
}

static char *command_words(const struct list *argv)
{
    AUTO_LIST struct list words = {0};

    if (command_is_line(argv))
        return xformat("any command line that matches \"%s\"", argv->items[1]);
    for (size_t i = 0; i < argv->count; i++)
        list_take(&words, equal(argv->items[i], "*") ? xstrdup("*") : advice_quote(argv->items[i]));
    return words_join(&words, " ");
}

static void say_list(int indent, const char *label, const struct list *list)
{
    AUTO_FREE char *text = words_join(list, ", ");

    if (list->count)
        say(indent, "%s %s", label, text);
}

static void say_entry(int indent, const struct grant_entry *entry, const char *what,
                      const char *how)
{
    say(indent, "%-13s %s%s%s%s%s%s", entry->name, what, how,
        entry->needs_approval ? "; a person approves each request" : "",
        entry->trusted ? "; trusted with private data" : "",
        entry->secret ? "; with the secret " : "", entry->secret ? entry->secret : "");
}

static const char *scope_manner(const struct grant *grant, const struct grant_entry *entry,
                                const struct scope *scope)
{
    if (scope->absent)
        return ": absent, so left out";

    enum guard_kind guard = guard_path(grant, scope->real, scope->is_folder).kind;
    enum mounted mounted = decide_mount(grant, scope->real);
    if (guard == GUARD_DENY)
        return ": but it is denied, so this allows nothing";
    if (entry->tool == TOOL_FS_LIST)
        return ": names only, through the broker";
    if (entry->is_private)
        return ": private, through the broker only; once it is read, whatever goes out needs "
               "approval";
    if (entry->tool == TOOL_FS_WRITE && guard == GUARD_PROTECT)
        return ": but it is protected, so this allows nothing";
    if (entry->tool == TOOL_FS_WRITE && mounted == MOUNTED_NOT)
        return ": a drop box; `portero call fs.write` adds to it, and this lets nothing there be "
               "read or listed";
    if (grant->fds_only || decide_masked(grant, scope->real) ||
        mounted < (entry->tool == TOOL_FS_WRITE ? MOUNTED_WRITABLE : MOUNTED_READ_ONLY))
        return ": through the broker only";
    return mounted == MOUNTED_WRITABLE && guard == GUARD_NONE ? "" : ": read-only";
}

static char *endpoint_words(const struct endpoint *endpoint, const char *any_port)
{
    if (!endpoint->host)
        return xformat("the socket %s", scope_root(&endpoint->socket));

    AUTO_FREE char *port = endpoint->port ? xformat("port %u", endpoint->port) : xstrdup(any_port);
    return xformat("%s%s, %s%s%s", endpoint->wildcard ? "subdomains of " : "", endpoint->host, port,
                   endpoint->prefix ? ", under " : "", endpoint->prefix ? endpoint->prefix : "");
}

static void explain_endpoints(int indent, const struct grant_entry *entry)
{
    AUTO_FREE char *methods = words_join(&entry->methods, ", ");
    AUTO_FREE char *how = xformat(": %s", entry->tool == TOOL_WEB_GET       ? "GET and HEAD only"
                                          : entry->tool == TOOL_NET_CONNECT ? "any bytes, both ways"
                                          : *methods                        ? methods
                                                     : "any method but GET, HEAD and TRACE");

    for (size_t i = 0; i < entry->endpoint_count; i++) {
        AUTO_FREE char *what = endpoint_words(&entry->endpoints[i], "ports 80 and 443");
        say_entry(indent, entry, what, how);
    }
}

static void explain_mail(int indent, const struct grant_entry *entry)
{
    AUTO_FREE char *to = words_join(&entry->to, ", ");
    AUTO_FREE char *what =
        xformat("to %s%s%s, through %s", *to ? to : "anyone", entry->from ? ", from " : "",
                entry->from ? entry->from : "", entry->smtp ? entry->smtp : "the Maildir outbox");
    say_entry(indent, entry, what, "");
}

static void explain_exceptions(int indent, const struct grant_entry *except)
{
    for (size_t i = 0; i < except->endpoint_count + except->command_count; i++) {
        AUTO_FREE char *what = except->commands ? command_words(&except->commands[i])
                                                : endpoint_words(&except->endpoints[i], "any port");
        say(indent, "except %s", what);
    }
}

static void explain_entries(int indent, const struct grant *grant);

static void explain_jail(int indent, const struct grant_entry *entry)
{
    if (entry->tool == TOOL_MCP) {
        AUTO_FREE char *command = command_words(&entry->command);
        say(indent, "the server is: %s", command);
    }
    if (entry->jail_is_default) {
        say(indent, "each in a fresh jail, with the agent's files and no network");
        return;
    }
    say(indent, "in a jail of its own, with %s",
        entry->jail->entry_count || entry->jail->runtime_count ? "this:"
                                                               : "no files and no network");
    explain_entries(indent + 2, entry->jail);
    say_list(indent + 2, "variables:", &entry->jail->env);
}

static void explain_entry(int indent, const struct grant *grant, const struct grant_entry *entry)
{
    for (size_t i = 0; i < entry->scope_count; i++) {
        const struct scope *scope = &entry->scopes[i];
        AUTO_FREE char *what = xformat("%s%s", scope->real ? scope->real : scope->path,
                                       scope->is_folder && !equal(scope->path, "/") ? "/" : "");
        say_entry(indent, entry, what, scope_manner(grant, entry, scope));
    }
    explain_endpoints(indent, entry);
    for (size_t i = 0; i < entry->port_count; i++) {
        struct port port = entry->ports[i];
        AUTO_FREE char *what = xformat("port %u", port.inside);
        AUTO_FREE char *how =
            xformat(": published on the host's loopback, at port %u%s",
                    port.host ? port.host : port.inside, port.host ? "" : " if that is free");
        say_entry(indent, entry, what, how);
    }
    for (size_t i = 0; i < entry->command_count; i++) {
        AUTO_FREE char *what = command_words(&entry->commands[i]);
        say_entry(indent, entry, what, "");
    }
    for (size_t i = 0; i < entry->database_count; i++) {
        const struct database *database = &entry->databases[i];
        AUTO_FREE char *what = xformat("%s, in %s", database->name,
                                       database->url ? database->url : scope_root(&database->file));
        AUTO_FREE char *how = xformat(
            "%s%s", entry->tool == TOOL_DB_QUERY ? ": read-only" : "",
            entry->is_private ? "; private, so once it is used, whatever goes out needs approval"
                              : "");
        say_entry(indent, entry, what, how);
    }
    if (entry->tool == TOOL_AGENT_RUN)
        say_entry(indent, entry, "sub-agents", ", under grants that are no wider than this one");
    if (entry->tool == TOOL_MAIL_SEND)
        explain_mail(indent, entry);
    if (entry->tool == TOOL_MCP) {
        AUTO_FREE char *tools = words_join(&entry->offered, ", ");
        say_entry(indent, entry, *tools ? "its tools " : "none of its tools", tools);
    }
    if (entry->except)
        explain_exceptions(indent + 16, entry->except);
    if (entry->jail)
        explain_jail(indent + 16, entry);
}

static void explain_entries(int indent, const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (tool_listed(&grant->never, grant->entries[i].name))
            say(indent, "%-13s nothing, because it is under \"never\"", grant->entries[i].name);
        else
            explain_entry(indent, grant, &grant->entries[i]);
    for (size_t i = 0; i < grant->runtime_count; i++)
        say(indent, "%-13s %s: programs, read-only", "runtime", scope_root(&grant->runtime[i]));
}

static void explain_refusals(const struct grant *grant)
{
    AUTO_LIST struct list never = {0};

    list_add(&never, "grants.modify, secrets.read, tools.register");
    for (size_t i = 0; i < grant->never.count; i++)
        if (!tool_is_never(grant->never.items[i]))
            list_add(&never, grant->never.items[i]);
    say_list(0, "Never:", &never);
    say_list(0, "Hidden from every tool (deny):", &grant->deny);
    say_list(0, "Kept read-only (protect):", &grant->protect);
    say(0, "Built in: usual secret files such as .env and .ssh are hidden; git hooks and config,");
    say(2, "agent settings and shell start-up files are read-only, unless a scope names them.");
    say_list(0, "A person is asked, rather than refusing what is out of scope, for:", &grant->ask);
}

static bool has_network(const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (entry_is_outbound(&grant->entries[i], false))
            return true;
    return false;
}

static void explain_setups(const struct grant *grant)
{
    AUTO_DOCUMENT json_t *whole =
        document_load(grant->json, strlen(grant->json), "the grant", &(struct fault){0});
    json_t *setup, *value;
    const char *name;
    size_t i, j;

    json_array_foreach (json_object_get(whole, "setup"), i, setup) {
        const char *token = json_string_value(json_object_get(setup, "token"));
        const char *settings = json_string_value(json_object_get(setup, "settings"));
        if (token && !json_object_get(setup, "secrets"))
            say(0,
                "Login: no key is stored, so the agent keeps a token in its %s, and can read it.",
                token);
        json_array_foreach (json_object_get(setup, "serversFrom"), j, value)
            say(0, "MCP servers: those in your %s, less credentials, go into the agent's %s.",
                json_string_value(value), settings);
        json_object_foreach (json_object_get(setup, "variables"), name, value)
            say(0, "Variable set: %s=%s", name, json_string_value(value));
    }
}

static void explain_surroundings(const struct grant *grant)
{
    const struct {
        uint64_t value;
        const char *unit;
    } limits[] = {{grant->limits.memory_mib, "MiB of memory"},
                  {grant->limits.cpu_percent, "percent of one core"},
                  {grant->limits.scratch_mib, "MiB of scratch space"},
                  {grant->limits.processes, "processes"},
                  {grant->limits.seconds, "seconds"},
                  {grant->limits.records, "records"}};
    AUTO_LIST struct list shown = {0};

    for (size_t i = 0; i < COUNT(limits); i++)
        if (limits[i].value)
            list_take(&shown, xformat("%ju %s", (uintmax_t)limits[i].value, limits[i].unit));
    say_list(0, "Limits:", &shown);
    if (grant->limits.scratch_mib && (grant->stage || grant->home_name))
        say(0, "Scratch space: enforced in /tmp; in a kept home or a stage it is only watched.");
    if (grant->stage)
        say(0, "Stage: no file changes on the host until `portero apply`. Protected paths %s.",
            grant->stages_protected
                ? "can be changed in the stage, and are applied only when named"
                : "stay read-only, since an MCP server has rights that the agent lacks");
    else if (!grant->undo_mib)
        say(0, "Undo: changes are listed, and no contents are kept.");
    else if (grant->undo_mib != UINT32_MAX)
        say(0, "Undo: at most %ju MiB of contents are kept.", (uintmax_t)grant->undo_mib);
    if (grant->keep & KEEP_CONVERSATION)
        say(0, "Keep: the conversation, which is what goes to and from a model.");
    if (grant->keep & KEEP_REQUESTS)
        say(0, "Keep: requests, which are the bodies that leave.");
    if (grant->keep & KEEP_SOURCES)
        say(0, "Keep: sources, which are the documents that are read.");
    if (grant->home_name)
        say(0, "Home: the private home \"%s\", which persists between runs.", grant->home_name);
    else
        say(0, "Home: empty, and thrown away after the run.");
    say_list(0, "Variables passed in:", &grant->env);
    say_list(0, "For the users:", &grant->users);
    say_list(0, "For the groups:", &grant->groups);
    if (grant->fds_only)
        say(0,
            "fdsOnly: no scope is mounted and there is no proxy port; the broker hands out all.");
    else if (!has_network(grant) && !grant->ask.count)
        say(0, "Network: none.");
}

void explain_grant(const struct grant *grant)
{
    say(0, "The agent \"%s\" may use the system's programs%s", grant->agent,
        grant->entry_count || grant->runtime_count ? ", and:" : ", and nothing else.");
    explain_entries(2, grant);
    putchar('\n');
    explain_refusals(grant);
    explain_surroundings(grant);
    explain_setups(grant);
    putchar('\n');
    say(0, "Enforced, against any code: scopes, read-only, the network, every broker and proxy");
    say(2, "decision with its record, and deny and protect for paths present at the start.");
    if (grant->witness == WITNESS_OFF) {
        say(0, "Not watched, as the witness is off: deny and protect for names that appear later,");
        say(2, "and what programs open by path. What they change cannot be undone.");
    } else if (grant->witness == WITNESS_WRITES) {
        say(0, "Watched, against ordinary programs only: what they create, change and remove. Not");
        say(2, "watched: what they read, and so deny for reading a name that appears later.");
    } else {
        say(0, "Watched, against ordinary programs only: deny and protect for names that appear");
        say(2, "later, and the record of what programs %s.",
            grant->witness == WITNESS_ALL ? "open, stat, run and connect to" : "open by path");
    }
}
