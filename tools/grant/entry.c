/* Reads one entry of a grant's `tools`. Trusts nothing in the document. */
#include <ctype.h>

#include "broker/policy/request.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/grant/database.h"
#include "tools/grant/load.h"
#include "tools/grant/reader.h"

struct reading {
    struct grant_entry *entry;
    const struct grant_site *site;
    bool optional;
};

static int parse_prefix(struct endpoint *endpoint, const char *text, struct fault *fault)
{
    AUTO_FREE char *whole = xformat("http://host%s", text);
    struct url url;

    if (strpbrk(text, "*?#"))
        return fail(fault,
                    "a path here is a plain prefix that covers all below it; remove the "
                    "\"%c\" and what follows",
                    *strpbrk(text, "*?#"));
    if (url_parse(&url, whole, fault) < 0)
        return -1;
    size_t length = strlen(url.path);
    while (length && url.path[length - 1] == '/')
        length--;
    endpoint->prefix = length ? xstrndup(url.path, length) : NULL;
    url_free(&url);
    return 0;
}

static int endpoint_parse(struct endpoint *endpoint, const char *text, enum tool_id tool,
                          struct fault *fault)
{
    const char *scheme_end = strstr(text, "://");
    struct url url;

    endpoint->written = xstrdup(text);
    if (strchr(text, '@') && strchr(text, '@') < text + strcspn(text, "/"))
        return fail(fault, "a user name or password cannot be part of the host; remove it");
    if (scheme_end)
        return fail(fault, "this is a URL, where a host belongs; write \"%.300s\"",
                    scheme_end + strlen("://"));
    if (endpoint_misreading(text))
        return fail(fault, "\"%.300s\": %s", text, endpoint_misreading(text));
    if (tool != TOOL_UNKNOWN && (equal(text, "0.0.0.0") || equal(text, "[::]")))
        return fail(fault,
                    "\"%s\" is this machine, and not every host; list each host, or put the "
                    "tool under \"ask\"",
                    text);
    if (starts_with(text, "unix:") && !isdigit((uint8_t)text[strlen("unix:")]))
        return fail(fault, "a socket can only be in the allowlist of net.connect; to forbid one, "
                           "leave it out, or list its path under \"deny\"");
    endpoint->wildcard = starts_with(text, "*.");
    const char *start = text + (endpoint->wildcard ? 2 : 0), *path = start + strcspn(start, "/");
    AUTO_FREE char *authority = xstrndup(start, (size_t)(path - start));
    if (strchr(authority, '*'))
        return fail(fault, "\"%.300s\": a wildcard only goes in front, as in \"*.example.com\"",
                    text);
    if (url_parse_authority(&url, authority, tool == TOOL_NET_CONNECT ? 0 : 1, fault) < 0)
        return -1;
    const char *bracket = strchr(authority, ']');
    endpoint->host = url.host;
    endpoint->port = strchr(bracket ? bracket : authority, ':') ? url.port : 0;
    if (endpoint->wildcard && host_is_address(endpoint->host))
        return fail(fault, "\"%.300s\": an address has no subdomains; remove the \"*.\"", text);
    if (*path && tool == TOOL_NET_CONNECT)
        return fail(fault, "\"%.300s\": a stream has no path; write HOST:PORT or unix:PATH", text);
    return *path ? parse_prefix(endpoint, path, fault) : 0;
}

static int read_endpoint(const struct field *field, void *result)
{
    struct reading *reading = result;
    struct grant_entry *entry = reading->entry;
    const char *text = field_string(field);

    if (!text)
        return -1;
    struct endpoint *endpoint = APPEND(entry->endpoints, entry->endpoint_count);
    if (entry->tool != TOOL_NET_CONNECT || !starts_with(text, "unix:")) {
        if (endpoint_parse(endpoint, text, entry->tool, field->fault) < 0)
            return field_fail(field, "%s", field->fault->text);
        return 0;
    }
    const char *path = text + strlen("unix:");
    if (!*path || *path == '@')
        return field_fail(field, "write the socket's path after unix:; an abstract one has none");
    if (check_meaning(field, path, optional_path_misreading) < 0)
        return -1;
    endpoint->written = xstrdup(text);
    scope_init(&endpoint->socket, path, reading->site);
    endpoint->socket.optional = true;
    return 0;
}

static int read_entry_scope(const struct field *field, void *result)
{
    struct reading *reading = result;
    struct scope *scope = APPEND(reading->entry->scopes, reading->entry->scope_count);

    if (read_scope(field, scope, reading->site) < 0)
        return -1;
    scope->optional = reading->optional;
    return scope->optional ? check_meaning(field, scope->written, optional_path_misreading) : 0;
}

static int read_files(const struct field *object, struct reading *reading)
{
    if (field_bool(object, "private", &reading->entry->is_private) < 0 ||
        field_bool(object, "optional", &reading->optional) < 0)
        return -1;
    return field_each(object, "scope", read_entry_scope, reading);
}

static int read_method(const struct field *field, void *result)
{
    struct list *methods = result;

    if (read_word(field, methods) < 0)
        return -1;
    char *method = methods->items[methods->count - 1];
    for (char *at = method; *at; at++)
        *at = (char)toupper((uint8_t)*at);
    if (equal(method, "CONNECT"))
        return field_fail(field, "a tunnel is a tool of its own; grant net.connect");
    if (equal(method, "ALL") || equal(method, "ANY"))
        return field_fail(field,
                          "%s is no method; list each one, or remove \"methods\" for all but GET, "
                          "HEAD and TRACE",
                          method);
    return method_is_valid(method) ? 0 : field_fail(field, "this must be one method, such as POST");
}

/* An empty list would mean the opposite of what it says. */
static int read_unless_empty(const struct field *object, const char *key, field_reader *read,
                             struct list *list)
{
    struct field field = field_key(object, key);

    if (field_each(object, key, read, list) < 0)
        return -1;
    if (field.value && !list->count)
        return field_fail(&field, "this list cannot be empty; fill it, or remove the whole entry");
    return 0;
}

/* Exceptions are read as the allowlist is, into an entry of their own. A host there needs no port,
 * whatever the tool. */
static int read_except(const struct field *object, struct reading *reading, field_reader *read)
{
    if (!json_object_get(object->value, "except"))
        return 0;

    struct reading inner = {xcalloc(1, sizeof(struct grant_entry)), reading->site, false};
    reading->entry->except = inner.entry;
    return field_each(object, "except", read, &inner);
}

static int read_network(const struct field *object, struct reading *reading)
{
    if (read_unless_empty(object, "methods", read_method, &reading->entry->methods) < 0 ||
        read_except(object, reading, read_endpoint) < 0)
        return -1;
    const struct grant_entry *except = reading->entry->except;
    for (size_t i = 0; except && i < except->endpoint_count; i++)
        if (reading->entry->tool == TOOL_NET_CONNECT && except->endpoints[i].prefix)
            return field_fail(object,
                              "except \"%.300s\": a stream has no path; write HOST or HOST:PORT",
                              except->endpoints[i].written);
    return field_each(object, "allowlist", read_endpoint, reading);
}

static int read_port_pair(const struct field *field, uint64_t *host_port, uint64_t *port)
{
    const char *text = json_string_value(field->value), *colon = strchr(text, ':');
    AUTO_FREE char *first = xstrndup(text, strcspn(text, ":"));

    if (colon && text_to_number(first, UINT16_MAX, host_port) && *host_port &&
        text_to_number(colon + 1, UINT16_MAX, port) && *port)
        return 0;
    return field_fail(field, "a port is a whole number from 1 to 65535, without quotes; to choose "
                             "the host's port too, write HOST_PORT:PORT, as in \"8080:3000\"");
}

static int read_port(const struct field *field, void *result)
{
    struct grant_entry *entry = result;
    uint64_t host_port = 0, port = 0;

    if ((json_is_string(field->value) ? read_port_pair(field, &host_port, &port)
                                      : field_number(field, 1, UINT16_MAX, &port)) < 0)
        return -1;
    if ((host_port ? host_port : port) == CONSOLE_PORT)
        return field_fail(field, "port %d belongs to Portero's console; choose another",
                          CONSOLE_PORT);
    *APPEND(entry->ports, entry->port_count) = (struct port){(uint16_t)port, (uint16_t)host_port};
    return 0;
}

static int read_listen(const struct field *object, struct reading *reading)
{
    return field_each(object, "ports", read_port, reading->entry);
}

static int read_recipient(const struct field *field, void *list)
{
    const char *text = field_string(field);

    if (!text)
        return -1;
    if (!address_is_valid(text) || strchr(text + starts_with(text, "*@"), '*'))
        return field_fail(field,
                          "\"%.200s\" is neither an address nor a whole domain; write "
                          "\"name@example.com\" or \"*@example.com\"",
                          text);
    return read_word(field, list);
}

int grant_mail_server(const char *smtp, struct url *server, struct fault *fault)
{
    const char *scheme_end = strstr(smtp, "://");
    const char *start = scheme_end ? scheme_end + strlen("://") : smtp, *at = strrchr(start, '@');
    const char *host = at ? at + 1 : start;
    AUTO_FREE char *authority = xstrndup(host, strlen(host) - ends_with(host, "/"));
    bool implicit_tls = starts_with(smtp, "smtps://");

    if (at && memchr(start, ':', (size_t)(at - start)))
        return fail(fault, "a password cannot be in a grant; store it with `portero secret set` "
                           "and name it under \"secret\"");
    if (!scheme_end && ends_with(authority, ":465"))
        return fail(fault, "port 465 speaks TLS from the first byte; write \"smtps://%.300s\"",
                    smtp);
    if ((scheme_end && !starts_with(smtp, "smtp://") && !implicit_tls) ||
        strpbrk(smtp, " \t\r\n") ||
        url_parse_authority(server, authority, implicit_tls ? 465 : 587, fault) < 0)
        return fail(fault, "this must name a mail server, as in \"smtp://mail.example.com:587\"");
    return 0;
}

static int read_mail(const struct field *object, struct reading *reading)
{
    struct grant_entry *entry = reading->entry;
    struct field from = field_key(object, "from"), smtp = field_key(object, "smtp");
    struct field approval = field_key(object, "requiresHumanApproval");

    if (!entry->needs_approval)
        return field_fail(&approval, "mail always needs approval; write true, or remove this key");
    if ((from.value && !field_string(&from)) || (smtp.value && !field_string(&smtp)))
        return -1;
    entry->from = from.value ? xstrdup(json_string_value(from.value)) : NULL;
    entry->smtp = smtp.value ? xstrdup(json_string_value(smtp.value)) : NULL;
    if (entry->from && !address_is_valid(entry->from))
        return field_fail(&from, "this must be a bare address, such as \"agent@example.com\"");
    struct url server = {0};
    if (entry->smtp && grant_mail_server(entry->smtp, &server, smtp.fault) < 0)
        return field_fail(&smtp, "%s", smtp.fault->text);
    url_free(&server);
    if (entry->secret && !entry->smtp)
        return field_fail(object, "a \"secret\" is for logging in to a server; add \"smtp\"");
    return read_unless_empty(object, "to", read_recipient, &entry->to);
}

static int read_argument(const struct field *field, void *result)
{
    struct list *argv = result;

    if (argv->count == 0 || !json_is_string(field->value))
        return read_word(field, argv);
    list_add(argv, json_string_value(field->value));
    return 0;
}

static int read_argv(const struct field *field, struct list *argv)
{
    if (!json_is_array(field->value) || json_array_size(field->value) == 0)
        return field_fail(field,
                          "a command is a list of its arguments, never a shell string; write "
                          "it like [\"git\", \"status\"]");
    return field_each(field, NULL, read_argument, argv);
}

static int read_command(const struct field *field, void *result)
{
    struct grant_entry *entry = ((struct reading *)result)->entry;
    struct list *argv = APPEND(entry->commands, entry->command_count);

    if (read_argv(field, argv) < 0)
        return -1;
    if (program_is_shell_line(argv->items[0]))
        return field_fail(field, "write each argument by itself, like [\"git\", \"status\"]");
    for (size_t i = 0; i + 1 < argv->count; i++)
        if (equal(argv->items[i], "..."))
            return field_fail(field, "\"...\" can only come last; \"*\" is any one argument");
    return 0;
}

static int read_excepted_line(const struct field *object, struct grant_entry *entry)
{
    struct field line = field_key(object, "line");
    struct list *pattern = APPEND(entry->commands, entry->command_count);

    if (field_check_keys(object, "line") < 0)
        return -1;
    list_add(pattern, "..."); /* see command_is_line() */
    if (read_word(&line, pattern) < 0)
        return -1;
    if (starts_with(pattern->items[1], " ") || ends_with(pattern->items[1], " "))
        return field_fail(&line, "it starts or ends with a space, which no usual command does; "
                                 "remove that, or write [ ]");
    return 0;
}

/* Taken literally, "--force*" would forbid nothing that was meant. */
static int read_excepted_command(const struct field *field, void *result)
{
    struct grant_entry *entry = ((struct reading *)result)->entry;

    if (json_is_object(field->value))
        return read_excepted_line(field, entry);
    if (read_command(field, result) < 0)
        return -1;
    const struct list *argv = &entry->commands[entry->command_count - 1];
    if (equal(argv->items[argv->count - 1], "\u2026"))
        return field_fail(
            field,
            "this ends in one character, an ellipsis; for any further arguments, type three dots");
    for (size_t i = 0; i < argv->count; i++)
        if (strchr(argv->items[i], '*') && !equal(argv->items[i], "*"))
            return field_fail(field,
                              "\"%.200s\": a wildcard cannot be part of an argument; list each "
                              "spelling, write \"*\" for any one argument and a last \"...\" for "
                              "any further ones, or match the text with {\"line\": \"git push*\"}",
                              argv->items[i]);
    return 0;
}

static int read_jail(const struct field *object, struct reading *reading)
{
    struct field field = field_key(object, "grant");
    struct grant *jail = reading->entry->jail = grant_new(reading->site);

    reading->entry->jail_is_default =
        reading->entry->tool == TOOL_TERMINAL_RUN && !json_object_get(field.value, "tools");
    if (field.value && grant_read(jail, &field, LAYER_JAIL) < 0)
        return -1;
    for (size_t i = 0; i < jail->entry_count; i++)
        if (jail->entries[i].jail || jail->entries[i].tool == TOOL_NET_LISTEN ||
            jail->entries[i].tool == TOOL_AGENT_RUN)
            return field_fail(&field, "a jail cannot have %s; remove it", jail->entries[i].name);
    return 0;
}

static int read_terminal(const struct field *object, struct reading *reading)
{
    if (field_each(object, "allowlist", read_command, reading) < 0 ||
        read_except(object, reading, read_excepted_command) < 0)
        return -1;
    return read_jail(object, reading);
}

static int read_database(const struct field *field, struct database *database,
                         const struct grant_site *site)
{
    const char *text = json_string_value(field->value);

    if (!text || !strstr(text, "://"))
        return read_scope(field, &database->file, site);
    return database_parse_url(database, text, field->fault) < 0
               ? field_fail(field, "%s", field->fault->text)
               : 0;
}

static int read_databases(const struct field *object, struct reading *reading)
{
    struct field databases = field_key(object, "databases");
    const char *name;
    json_t *value;
    bool has_server = false;

    if (!json_is_object(databases.value))
        return field_fail(&databases, "this must name each file, as in {\"crm\": \"crm.sqlite\"}");
    json_object_foreach (databases.value, name, value) {
        struct field file = field_key(&databases, name);
        if (!name_is_valid(name))
            return field_fail(&file, "a database's name takes letters, digits, dots and hyphens");
        struct database *database =
            APPEND(reading->entry->databases, reading->entry->database_count);
        database->name = xstrdup(name);
        if (read_database(&file, database, reading->site) < 0)
            return -1;
        has_server |= database->url != NULL;
    }
    if (reading->entry->secret && !has_server)
        return field_fail(object,
                          "a \"secret\" is for logging in to PostgreSQL; a file needs none");
    return field_bool(object, "private", &reading->entry->is_private);
}

/* No shell starts the server, and its own home is not the user's. */
static void expand_home(struct list *argv, const struct grant_site *site)
{
    for (size_t i = 0; i < argv->count; i++)
        if (starts_with(argv->items[i], "~/")) {
            AUTO_FREE char *written = argv->items[i];
            argv->items[i] = path_absolute(written, site->cwd, site->home);
        }
}

static int read_server_tool(const struct field *field, void *list)
{
    if (read_word(field, list) < 0)
        return -1;
    return check_meaning(field, json_string_value(field->value), server_tool_misreading);
}

static int read_server(const struct field *object, struct reading *reading)
{
    struct field command = field_key(object, "command");

    if (!command.value)
        return field_fail(object, "%s needs \"command\", the server's arguments as a list",
                          reading->entry->name);
    if (read_argv(&command, &reading->entry->command) < 0 ||
        field_each(object, "allowlist", read_server_tool, &reading->entry->offered) < 0)
        return -1;
    const char *program = reading->entry->command.items[0];
    if (program[strcspn(program, "/ ")] == ' ')
        return field_fail(&command,
                          "write each argument by itself, like [\"node\", \"server.js\"]");
    expand_home(&reading->entry->command, reading->site);
    return read_jail(object, reading);
}

#define KEYS(more) "name " more " requiresHumanApproval"

static const struct {
    const char *keys;
    const char *required, *example;
    int (*read)(const struct field *object, struct reading *reading);
} forms[TOOL_COUNT] = {
    [TOOL_FS_READ] = {KEYS("scope private optional"), "scope", "[\"docs/\"]", read_files},
    [TOOL_FS_LIST] = {KEYS("scope optional"), "scope", "[\"docs/\"]", read_files},
    [TOOL_FS_WRITE] = {KEYS("scope optional"), "scope", "[\"out/\"]", read_files},
    [TOOL_WEB_GET] = {KEYS("allowlist except secret trusted"), "allowlist", "[\"example.com\"]",
                      read_network},
    [TOOL_WEB_REQUEST] = {KEYS("allowlist except methods secret trusted"), "allowlist",
                          "[\"example.com/api\"]", read_network},
    [TOOL_NET_CONNECT] = {KEYS("allowlist except trusted"), "allowlist", "[\"example.com:22\"]",
                          read_network},
    [TOOL_NET_LISTEN] = {KEYS("ports trusted"), "ports", "[3000]", read_listen},
    [TOOL_MAIL_SEND] = {KEYS("to from smtp secret trusted"), "name", "", read_mail},
    [TOOL_TERMINAL_RUN] = {KEYS("allowlist except grant trusted"), "allowlist",
                           "[[\"git\", \"status\"]]", read_terminal},
    [TOOL_DB_QUERY] = {KEYS("databases private secret trusted"), "databases",
                       "{\"crm\": \"crm.sqlite\"}", read_databases},
    [TOOL_DB_WRITE] = {KEYS("databases private secret trusted"), "databases",
                       "{\"crm\": \"crm.sqlite\"}", read_databases},
    [TOOL_AGENT_RUN] = {"name requiresHumanApproval", "name", "", NULL},
    [TOOL_MCP] = {KEYS("command allowlist grant trusted"), "allowlist", "[\"read_file\"]",
                  read_server},
};

static const char *read_tool_name(const struct field *object)
{
    struct field field = field_key(object, "name");

    if (!field.value) {
        field_report(object, "each tool is an object with a \"name\", such as "
                             "{\"name\": \"fs.read\", \"scope\": [\"docs/\"]}");
        return NULL;
    }
    const char *name = field_string(&field);
    if (!name || tool_from_name(name) != TOOL_UNKNOWN)
        return name;
    if (tool_is_never(name))
        field_report(&field, "%s can never be granted; remove this entry", name);
    else if (starts_with(name, "mcp."))
        field_report(&field, "a server's name takes letters, digits, dots and hyphens");
    else
        field_fail_unknown(&field, "tool", name, &TOOL_NAMES[1]);
    return NULL;
}

int read_entry(const struct field *object, void *result)
{
    struct grant *grant = result;
    const char *name = read_tool_name(object);

    if (!name)
        return -1;
    struct grant_entry *entry = grant_add_entry(grant, name);
    struct reading reading = {.entry = entry, .site = &grant->site};
    enum tool_id tool = entry->tool;

    entry->origin = field_path(object);
    entry->needs_approval = tool == TOOL_WEB_REQUEST || tool == TOOL_MAIL_SEND;
    if (field_check_keys(object, forms[tool].keys) < 0 ||
        field_bool(object, "requiresHumanApproval", &entry->needs_approval) < 0 ||
        field_bool(object, "trusted", &entry->trusted) < 0 ||
        read_name(object, "secret", &entry->secret) < 0)
        return -1;
    if (!json_object_get(object->value, forms[tool].required))
        return field_fail(object, "%s needs \"%s\", such as \"%s\": %s", name, forms[tool].required,
                          forms[tool].required, forms[tool].example);
    return forms[tool].read ? forms[tool].read(object, &reading) : 0;
}
