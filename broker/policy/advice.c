#include "broker/policy/advice.h"

#include "broker/policy/guard.h"
#include "proto/path.h"

#define ASK_AN_ADMINISTRATOR "only an administrator can add it to the profile"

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

json_t *advice_entry(const struct grant_site *site, const struct request *request)
{
    AUTO_DOCUMENT json_t *entry = document_made(json_object());
    enum tool_id tool = request->id;

    if (request->invalid || is_shell_line(request))
        return NULL;
    document_set(entry, "name", document_string(request->tool));
    if (tool_is_fs(tool) || tool_is_web(tool) || tool == TOOL_NET_CONNECT) {
        AUTO_FREE char *place = place_of(site, request);
        document_append(entry, tool_is_fs(tool) ? "scope" : "allowlist", document_string(place));
        if (tool == TOOL_WEB_REQUEST)
            document_append(entry, "methods", document_string(request->method));
    } else if (tool == TOOL_MAIL_SEND) {
        for (size_t i = 0; i < request->recipients.count; i++)
            document_append(entry, "to", document_string(request->recipients.items[i]));
    } else if (tool == TOOL_TERMINAL_RUN) {
        AUTO_DOCUMENT json_t *holder = document_made(json_object());
        for (size_t i = 0; i < request->args.count; i++) {
            const char *word = request->args.items[i];
            document_append(holder, "argv", document_string(equal(word, "...") ? "*" : word));
        }
        document_append(entry, "allowlist", json_incref(json_object_get(holder, "argv")));
    } else {
        return NULL;
    }
    return take_pointer(&entry);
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

/* fs.write alone would be a drop box, where programs cannot write. */
static char *write_advice(const struct grant *grant, const struct request *request, json_t *entry)
{
    AUTO_FREE char *place = place_of(&grant->site, request);
    AUTO_FREE char *quoted = advice_quote(place);
    AUTO_FREE char *note = if_new(&grant->site, request);
    AUTO_FREE char *writing = document_dump(entry, false);

    document_set(entry, "name", document_string("fs.read"));
    AUTO_FREE char *reading = document_dump(entry, false);
    if (grant->is_jail)
        return xformat("to grant it, add %s, %s to \"tools\" in the jail's own \"grant\"%s",
                       reading, writing, note);
    return xformat("to grant it, run with --write %s%s, or add %s, %s to the grant's \"tools\"",
                   quoted, note, reading, writing);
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
    AUTO_DOCUMENT json_t *entry = advice_entry(&grant->site, request);
    if (!entry)
        return xformat("to grant it, add %s to the grant's \"tools\"",
                       tool == TOOL_MCP ? "the server, with this tool in its \"allowlist\","
                       : tool == TOOL_DB_QUERY || tool == TOOL_DB_WRITE
                           ? "an entry with this name under \"databases\""
                           : "an entry for it");

    if (tool == TOOL_FS_WRITE)
        return write_advice(grant, request, entry);
    AUTO_FREE char *json = document_dump(entry, false);
    if (grant->is_jail)
        return xformat("to grant it, add %s to \"tools\" in the jail's own \"grant\"", json);
    if (!tool_is_fs(tool) && tool != TOOL_WEB_GET)
        return xformat("to grant it, add %s to the grant's \"tools\"", json);
    AUTO_FREE char *place = place_of(&grant->site, request);
    AUTO_FREE char *quoted = advice_quote(place);
    return xformat("to grant it, run with --%s %s, or add %s to the grant's \"tools\"",
                   tool == TOOL_WEB_GET ? "web" : "read", quoted, json);
}

char *advice_for_name(const struct grant *grant, const char *host, bool administered)
{
    if (administered)
        return xstrdup(ASK_AN_ADMINISTRATOR);
    if (tool_listed(&grant->never, "web.get"))
        return xstrdup("to allow it, look at the grant's \"never\" first");
    if (grant->is_jail)
        return xstrdup("to grant it, add the host to a web.get or net.connect entry in the jail's "
                       "own \"grant\"");
    return xformat(
        "to grant it, run with --web %s, or if it is no web server add it with its port to "
        "a net.connect entry",
        host);
}
