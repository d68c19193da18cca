/* Words a refusal's advice. The agent reads it too, so nothing here looks at the host. */
#include "broker/policy/advice.h"

#include "broker/policy/guard.h"
#include "proto/json.h"
#include "proto/path.h"

char *advice_path(const struct grant_site *site, const char *path)
{
    const char *rest = equal(site->cwd, "/") ? NULL : path_below(path, site->cwd);

    if (rest)
        return xformat("%s%s", !*rest ? "." : strchr("~-", *rest) ? "./" : "", rest);
    rest = equal(site->home, "/") ? NULL : path_below(path, site->home);
    return rest ? xformat("~/%s", rest) : xstrdup(path);
}

char *advice_quote(const char *argument)
{
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                "0123456789_@%+=:,./-";
    const char *rest = argument + starts_with(argument, "~/");

    if (*rest && !rest[strspn(rest, plain)])
        return xstrdup(argument);
    char *quoted = xcalloc(strlen(argument) + 1, 4), *out = stpcpy(quoted, "'");
    for (; *argument; argument++)
        out = stpcpy(out, *argument == '\'' ? "'\\''" : (char[]){*argument, '\0'});
    *out = '\'';
    return quoted;
}

/* The request's path or host, as a scope or an allowlist holds it. */
static char *place_of(const struct grant_site *site, const struct request *request)
{
    if (tool_is_fs(request->id))
        return advice_path(site, request->path);
    if (request->id == TOOL_NET_CONNECT)
        return xstrdup(request->target);

    char *place = url_authority(&request->url);
    if (request->url.port == 80 || request->url.port == 443)
        *strrchr(place, ':') = '\0';
    return place;
}

static bool is_shell_line(const struct request *request)
{
    return request->id == TOOL_TERMINAL_RUN && !request->invalid &&
           program_is_shell_line(request->args.items[0]);
}

static char *entry_named(const char *name, const struct grant_site *site,
                         const struct request *request)
{
    AUTO_BUF struct buf json = BUF(64 * MIB);

    json_begin_object(&json, NULL);
    json_add_text(&json, "name", name);
    if (request->recipients.count) {
        json_add_texts(&json, "to", request->recipients.items, request->recipients.count);
    } else if (request->id == TOOL_TERMINAL_RUN) {
        json_begin_array(&json, "allowlist");
        json_begin_array(&json, NULL);
        for (char **word = request->args.items; *word; word++)
            json_add_text(&json, NULL, equal(*word, "...") ? "*" : *word);
        json_end_array(&json);
        json_end_array(&json);
    } else if (request->path || request->url.host) {
        AUTO_FREE char *place = place_of(site, request);
        json_add_texts(&json, tool_is_fs(request->id) ? "scope" : "allowlist", &place, 1);
    } else {
        return NULL;
    }
    if (request->id == TOOL_WEB_REQUEST)
        json_add_texts(&json, "methods", &request->method, 1);
    json_end_object(&json);
    return json.failed ? NULL : xstrdup(buf_text(&json));
}

char *advice_entry(const struct grant_site *site, const struct request *request)
{
    return request->invalid || is_shell_line(request) ? NULL
                                                      : entry_named(request->tool, site, request);
}

/* A scope must exist. Whether this path does is not looked up, as the agent reads the advice too.
 * Only in a project is the folder offered: elsewhere it may hold anything. */
static char *if_new(const struct grant_site *site, const struct request *request)
{
    AUTO_FREE char *parent = path_parent(request->path);
    const char *make = request->is_folder ? "mkdir" : "create";

    if (!path_below(parent, site->cwd) || path_below(site->home, site->cwd))
        return xformat(" (if it is new, %s it first)", make);
    AUTO_FREE char *folder = advice_path(site, parent);
    AUTO_FREE char *quoted = advice_quote(folder);
    return xformat(" (if it is new, %s it first, or name its folder: %s)", make, quoted);
}

char *advice_text(const struct grant *grant, const struct request *request, bool administered)
{
    enum tool_id tool = request->id;

    if (tool_is_fs(tool) && request->path && guard_looks_secret(request->path))
        return xstrdup("this is a usual place for credentials; rather than grant it, store a key "
                       "with `portero secret set`, which the agent can use but not see");
    if (is_shell_line(request))
        return xstrdup("terminal.run runs no shell, so this names one program with a space in its "
                       "name; pass each argument by itself, as in `terminal.run git status`");
    if (administered)
        return xstrdup(ASK_AN_ADMINISTRATOR);
    AUTO_FREE char *json = advice_entry(&grant->site, request);
    if (!json)
        return xformat("to grant it, add %s to the grant's \"tools\"",
                       tool == TOOL_MCP ? "the server, with this tool in its \"allowlist\","
                       : tool == TOOL_DB_QUERY || tool == TOOL_DB_WRITE
                           ? "an entry with this name under \"databases\""
                           : "an entry for it");

    /* fs.write alone would be a drop box, where programs cannot write. */
    AUTO_FREE char *reading =
        tool == TOOL_FS_WRITE ? entry_named("fs.read", &grant->site, request) : NULL;
    AUTO_FREE char *entries = reading ? xformat("%s, %s", reading, json) : xstrdup(json);
    AUTO_FREE char *note = reading ? if_new(&grant->site, request) : xstrdup("");
    const char *flag = tool == TOOL_FS_WRITE                        ? "write"
                       : tool_is_fs(tool)                           ? "read"
                       : tool == TOOL_WEB_GET                       ? "web"
                       : tool == TOOL_NET_CONNECT && !request->path ? "connect"
                                                                    : NULL;

    if (grant->is_jail)
        return xformat("to grant it, add %s to \"tools\" in the jail's own \"grant\"%s", entries,
                       note);
    if (!flag)
        return xformat("to grant it, add %s to the grant's \"tools\"", entries);
    AUTO_FREE char *place = place_of(&grant->site, request);
    AUTO_FREE char *quoted = advice_quote(place);
    return xformat("to grant it, run with --%s %s%s, or add %s to the grant's \"tools\"", flag,
                   quoted, note, entries);
}
