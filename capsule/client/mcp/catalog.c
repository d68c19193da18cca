/* The broker's tools under their MCP names, with schemas and annotations. */
#include "capsule/client/mcp/mcp.h"

#define PATH "path", "Absolute, or relative to the working directory", USE_ARGUMENT
#define URL "url", "An http or https URL", USE_ARGUMENT
#define DATABASE "database", "The database's name in the grant", USE_ARGUMENT
#define SQL "sql", "One statement, for SQLite or PostgreSQL as the database is", USE_ARGUMENT
#define PARAMS                                                                               \
    "params", "Values for $1, $2 as an array; SQLite also takes ?, and an object for :name", \
        USE_SQL_PARAMS

static const struct mcp_tool tools[] = {
    {"fs.read",
     "Read a file",
     "Reads a file, at most 1 MiB at a time.",
     ONLY_READS,
     {{PATH}, {"offset", "The byte to start at", USE_OFFSET}}},
    {"fs.list",
     "List a folder",
     "Lists the names in a folder. Those of folders end with /.",
     ONLY_READS,
     {{PATH}}},
    {"fs.write",
     "Write a file",
     "Creates a file or replaces its content.",
     0,
     {{PATH},
      {"content", "The text to write", USE_BODY},
      {"append", "Add to the file instead of replacing its content", USE_APPEND}}},
    {"web.get",
     "Fetch a page",
     "Fetches a URL with GET, following redirects.",
     ONLY_READS | LEAVES_HOST,
     {{URL}}},
    {"web.request",
     "Send a web request",
     "Sends one HTTP request.",
     LEAVES_HOST,
     {{"method", "Such as POST", USE_ARGUMENT},
      {URL},
      {"headers", "Header names and their values", USE_HEADERS},
      {"body", "The request's body", USE_INPUT}}},
    {"net.connect",
     "Talk to a socket",
     "Connects, sends the input and ends it, and returns what comes back until the far end closes.",
     LEAVES_HOST,
     {{"target", "HOST:PORT or unix:PATH", USE_ARGUMENT}, {"input", "What to send", USE_INPUT}}},
    {"mail.send",
     "Send mail",
     "Sends a plain-text message once a person has approved it.",
     LEAVES_HOST,
     {{"to", "Addresses, separated by commas", USE_ARGUMENT},
      {"subject", "One line", USE_ARGUMENT},
      {"body", "The message", USE_BODY}}},
    {"terminal.run",
     "Run a command",
     "Runs an allowlisted command in a fresh sandbox. There is no shell.",
     0,
     {{"argv", "The program and its arguments", USE_ARGV},
      {"stdin", "The command's standard input", USE_INPUT}}},
    {"agent.run",
     "Start a sub-agent",
     "Runs a command in a sandbox of its own, under a grant that is no wider than yours, and "
     "returns its output. There is no shell.",
     LEAVES_HOST,
     {{"argv", "The program and its arguments", USE_ARGV},
      {"grant",
       "All that it may do, such as {\"agent\": \"reader\", \"tools\": [{\"name\": \"fs.read\", "
       "\"scope\": [\"docs/\"]}]}",
       USE_GRANT},
      {"stdin", "The command's standard input", USE_INPUT}}},
    {"db.query",
     "Query a database",
     "Runs a read-only statement. Rows come as JSON Lines.",
     ONLY_READS,
     {{DATABASE}, {SQL}, {PARAMS}}},
    {"db.write",
     "Change a database",
     "Runs a statement that writes.",
     0,
     {{DATABASE}, {SQL}, {PARAMS}}},
};

const struct mcp_tool *mcp_find_tool(const char *name)
{
    for (size_t i = 0; i < COUNT(tools); i++)
        if (equal(name, tools[i].name))
            return &tools[i];
    return NULL;
}

static char *underscored(const char *name)
{
    char *copy = xstrdup(name);
    for (char *dot = copy; (dot = strchr(dot, '.'));)
        *dot = '_';
    return copy;
}

/* The broker passes each definition on as text. Its name is the one that the broker checked. */
static void unpack_definitions(json_t *offered)
{
    for (size_t i = json_array_size(offered); i-- > 0;) {
        json_t *packed = json_array_get(offered, i);
        const char *text = rpc_member(packed, "definition");
        AUTO_JSON json_t *definition = rpc_parse(text, strlen(text));

        if (json_object_set(definition, "name", json_object_get(packed, "name")) == 0)
            json_array_set(offered, i, definition);
        else
            json_array_remove(offered, i);
    }
}

json_t *mcp_describe_run(bool with_servers, struct fault *fault)
{
    AUTO_CALL portero_call *call = portero_call_new(NULL, NULL);
    const char *name;
    json_t *offered;

    if (!call)
        die("out of memory");
    call->with_servers = with_servers;
    if (portero_call_list_tools(call) < 0) {
        *fault = call->fault;
        return NULL;
    }
    json_t *run = rpc_parse(buf_text(&call->output.kept), call->output.kept.length);
    if (!run)
        fault_set(fault, EPROTO, "cannot read the broker's list of tools");
    json_object_foreach (json_object_get(run, "servers"), name, offered)
        unpack_definitions(offered);
    return run;
}

static json_t *describe_parameter(const struct mcp_parameter *parameter)
{
    static const char *const schemas[] = {
        [USE_ARGUMENT] = "{\"type\": \"string\"}",
        [USE_ARGV] = "{\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"minItems\": 1}",
        [USE_GRANT] = "{\"type\": \"object\"}",
        [USE_BODY] = "{\"type\": \"string\"}",
        [USE_INPUT] = "{\"type\": \"string\"}",
        [USE_SQL_PARAMS] =
            "{\"anyOf\": [{\"type\": \"array\", \"items\": {}}, {\"type\": \"object\"}]}",
        [USE_HEADERS] = "{\"type\": \"object\", \"additionalProperties\": {\"type\": \"string\"}}",
        [USE_APPEND] = "{\"type\": \"boolean\"}",
        [USE_OFFSET] = "{\"type\": \"integer\", \"minimum\": 0}",
    };
    json_t *schema = json_loads(schemas[parameter->use], 0, NULL);

    json_object_set_new(schema, "description", json_string(parameter->description));
    return schema;
}

/* The model is told the grant's terms, so that it need not find them by being refused. */
static json_t *describe_tool(const struct mcp_tool *tool, const json_t *entries)
{
    AUTO_FREE char *name = underscored(tool->name), *terms = rpc_dump(entries, 0);
    AUTO_FREE char *description = xformat("%s Granted: %s", tool->description, terms);
    json_t *properties = json_object(), *required = json_array();
    bool read_only = tool->traits & ONLY_READS;

    for (const struct mcp_parameter *each = tool->parameters; each->name; each++) {
        json_object_set_new(properties, each->name, describe_parameter(each));
        if (mcp_is_required(each))
            json_array_append_new(required, json_string(each->name));
    }
    return json_pack("{ss ss ss s{ss so so sb} s{ss sb sb sb sb}}", "name", name, "title",
                     tool->title, "description", description, "inputSchema", "type", "object",
                     "properties", properties, "required", required, "additionalProperties", false,
                     "annotations", "title", tool->title, "readOnlyHint", read_only,
                     "destructiveHint", !read_only, "idempotentHint", read_only, "openWorldHint",
                     (tool->traits & LEAVES_HOST) != 0);
}

static json_t *entries_for(const struct mcp_tool *tool, const json_t *run)
{
    json_t *entries = json_array(), *entry;
    size_t index;

    json_array_foreach (json_object_get(run, "tools"), index, entry) {
        const char *name = rpc_member(entry, "name");
        if (equal(name, tool->name) || (equal(name, "fs.read") && equal(tool->name, "fs.list")))
            json_array_append(entries, entry);
    }
    return entries;
}

static void add_servers_tools(json_t *list, const char *server, const json_t *offered)
{
    AUTO_FREE char *prefix = underscored(server);
    json_t *tool;
    size_t index;

    json_array_foreach (offered, index, tool) {
        AUTO_FREE char *name = xformat("mcp_%s_%s", prefix, rpc_member(tool, "name"));
        json_object_set_new(tool, "name", json_string(name));
        json_object_del(tool, "execution"); /* tasks are not relayed */
        if (!json_is_object(json_object_get(tool, "inputSchema")))
            json_object_set_new(tool, "inputSchema", json_pack("{ss}", "type", "object"));
        json_array_append(list, tool);
    }
}

json_t *mcp_list_tools(struct fault *fault)
{
    AUTO_JSON json_t *run = mcp_describe_run(true, fault);
    json_t *list = run ? json_array() : NULL, *offered;
    const char *server;

    for (size_t i = 0; i < COUNT(tools); i++) {
        AUTO_JSON json_t *entries = entries_for(&tools[i], run);
        if (json_array_size(entries))
            json_array_append_new(list, describe_tool(&tools[i], entries));
    }
    json_object_foreach (json_object_get(run, "servers"), server, offered)
        add_servers_tools(list, server, offered);
    return list;
}

static bool offers(const json_t *entry, const char *tool)
{
    json_t *name;
    size_t index;

    json_array_foreach (json_object_get(entry, "allowlist"), index, name)
        if (rpc_string(name) && equal(rpc_string(name), tool))
            return true;
    return false;
}

/* A server's name may hold underscores too, so the grant says where it ends. */
static char *resolve_server(const char *name, const char **inner)
{
    struct fault fault;
    AUTO_JSON json_t *run = mcp_describe_run(false, &fault);
    const char *found = NULL;
    json_t *entry;
    size_t index;

    json_array_foreach (json_object_get(run, "tools"), index, entry) {
        AUTO_FREE char *prefix = underscored(rpc_member(entry, "name"));
        size_t length = strlen(prefix);
        if (starts_with(name, prefix) && name[length] == '_' &&
            (!found || offers(entry, name + length + 1))) {
            found = rpc_member(entry, "name");
            *inner = name + length + 1;
        }
    }
    if (found)
        return xstrdup(found);

    const char *server = name + strlen("mcp_"), *end = strchrnul(server, '_');
    *inner = *end ? end + 1 : end;
    return xformat("mcp.%.*s", (int)(end - server), server);
}

char *mcp_resolve(const char *name, const char **inner)
{
    static const char *const families[] = {"fs_", "web_",   "net_",    "mail_",    "terminal_",
                                           "db_", "agent_", "grants_", "secrets_", "tools_"};
    *inner = NULL;
    if (starts_with(name, "mcp_"))
        return resolve_server(name, inner);

    char *tool = xstrdup(name);
    for (size_t i = 0; i < COUNT(families); i++)
        if (starts_with(name, families[i]))
            tool[strlen(families[i]) - 1] = '.';
    return tool;
}
