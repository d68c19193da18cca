/* Claude Code's `permissions`: rules of the form Tool or Tool(specifier). */
#include "broker/policy/pattern.h"
#include "proto/path.h"
#include "tools/import/import.h"

static const char command_caveat[] =
    "it holds for terminal.run only: inside the capsule a program can start any other";

static void import_path(struct import *import, const char *text, bool writes)
{
    bool own = text[0] == '/' && text[1] != '/';
    AUTO_FREE char *path = own ? paths_from(import, import->root, text)
                           : starts_with(text, "..") && text[2] == '/'
                               ? paths_from(import, import->site->cwd, text)
                               : xstrdup(text);

    /* The file lies where it does not say which project is meant, so both are restricted. */
    if (own && import->root_is_guess && import->stance != STANCE_ALLOW) {
        AUTO_FREE char *also = paths_from(import, import->site->cwd, text);
        if (!equal(also, path))
            paths_import(import, also, writes);
    }
    paths_import(import, path, writes);
}

/* A rule without a specifier. */
static void import_whole(struct import *import, enum tool_id tool)
{
    const char *name = tool_name(tool);

    if (import->stance == STANCE_DENY) {
        draft_list(import, "never", name);
        report(import, tool == TOOL_TERMINAL_RUN ? FATE_CHANGED : FATE_KEPT, "never %s%s%s", name,
               tool == TOOL_TERMINAL_RUN ? "; " : "",
               tool == TOOL_TERMINAL_RUN ? command_caveat : "");
    } else if (import->stance == STANCE_ASK) {
        import->ask_all[tool] = true;
        if (tool_is_fs(tool))
            draft_item(import, tool, true, document_string("."));
        report(import, FATE_CHANGED, "whatever %s is granted needs approval%s", name,
               tool_is_fs(tool) ? ", and so goes only through the broker" : "");
    } else if (tool_is_fs(tool)) {
        report(import, FATE_CHANGED, "only in the project and the folders that other rules name");
    } else {
        report(import, FATE_UNSUPPORTED,
               "a grant names its hosts; list them, or add "
               "\"ask\": [\"web.get\"] to be asked about each");
    }
}

/* Splits as a shell would, up to the first word with a wildcard. Returns where it stopped, or NULL
 * if the command needs a shell. */
static const char *split_words(const char *text, json_t *holder)
{
    for (; *(text += strspn(text, " \t"));) {
        AUTO_BUF struct buf word = BUF(MIB);
        const char *start = text;
        char quote = '\0';
        for (; *text && (quote || !strchr(" \t", *text)); text++) {
            if (*text == '*')
                return start;
            if (quote != '\'' && strchr(quote ? "$`\\" : "$`\\|&;<>()\n", *text))
                return NULL;
            if (quote ? *text == quote : *text == '"' || *text == '\'')
                quote = (char)(quote ? '\0' : *text);
            else
                buf_add_byte(&word, (uint8_t)*text);
        }
        bool first = !json_object_get(holder, "argv");
        if (quote || equal(buf_text(&word), "...") ||
            (first && (!word.length || strpbrk(buf_text(&word), " ="))))
            return NULL;
        document_append(holder, "argv", document_string(buf_text(&word)));
    }
    return text;
}

/* A wildcard at the end is any further arguments. Elsewhere it has no exact counterpart: a
 * restriction then takes in all that follows, and a permission takes one argument. */
static json_t *command_pattern(const char *specifier, bool restricts)
{
    AUTO_DOCUMENT json_t *holder = document_made(json_object());
    AUTO_FREE char *text = xstrdup(specifier);

    if (ends_with(text, ":*"))
        text[strlen(text) - 2] = ' ';
    const char *rest = split_words(text, holder);
    while (rest && *rest && !restricts && !equal(rest, "*")) {
        if (!starts_with(rest, "* "))
            return NULL;
        document_append(holder, "argv", document_string("*"));
        rest = split_words(rest + 2, holder);
    }
    if (rest && *rest)
        document_append(holder, "argv", document_string("..."));
    return rest ? json_incref(json_object_get(holder, "argv")) : NULL;
}

static void import_command(struct import *import, const char *specifier)
{
    AUTO_DOCUMENT json_t *argv = command_pattern(specifier, import->stance != STANCE_ALLOW);
    bool waits = import->stance == STANCE_ASK || import->ask_all[TOOL_TERMINAL_RUN];

    if (!argv) {
        report(import, FATE_UNSUPPORTED, "terminal.run matches whole arguments, and runs no shell");
        return;
    }
    AUTO_FREE char *shown = document_dump(argv, false);
    if (import->stance == STANCE_DENY)
        document_append(import->except, "commands", json_incref(argv));
    else
        draft_item(import, TOOL_TERMINAL_RUN, waits, json_incref(argv));
    report(import, FATE_CHANGED, "terminal.run %s%s%s; %s",
           import->stance == STANCE_DENY ? "except " : "", shown,
           waits && import->stance != STANCE_DENY ? " with approval" : "", command_caveat);
}

static enum tool_id tool_of(const char *name)
{
    static const struct {
        const char *name;
        enum tool_id tool;
    } tools[] = {
        {"Read", TOOL_FS_READ},       {"Grep", TOOL_FS_READ},          {"Glob", TOOL_FS_READ},
        {"LS", TOOL_FS_READ},         {"Edit", TOOL_FS_WRITE},         {"Write", TOOL_FS_WRITE},
        {"MultiEdit", TOOL_FS_WRITE}, {"NotebookEdit", TOOL_FS_WRITE}, {"Bash", TOOL_TERMINAL_RUN},
        {"WebFetch", TOOL_WEB_GET},
    };

    for (size_t i = 0; i < COUNT(tools); i++)
        if (equal(name, tools[i].name))
            return tools[i].tool;
    return TOOL_UNKNOWN;
}

static void import_specified(struct import *import, const char *name, const char *specifier)
{
    enum tool_id tool = tool_of(name);
    bool whole = !*specifier || equal(specifier, "*") || equal(specifier, "domain:*");
    bool main_tool = equal(name, "Read") || equal(name, "Edit");

    if (tool == TOOL_UNKNOWN)
        report(import, FATE_UNSUPPORTED, "%s",
               starts_with(name, "mcp__")
                   ? "a server needs an mcp.NAME entry with its command; add that yourself"
                   : "a capsule does not see this tool; only Claude Code can apply the rule");
    else if (tool_is_fs(tool) && !main_tool && import->stance == STANCE_ALLOW)
        report(import, FATE_UNSUPPORTED,
               "a capsule cannot tell one file tool from another, so "
               "this would widen; Read and Edit rules are carried over");
    else if (tool_is_fs(tool) && !main_tool && whole && !equal(name, "Write"))
        report(import, FATE_UNSUPPORTED,
               "a capsule cannot tell this from other file access; only "
               "Claude Code can apply the rule");
    else if (whole && !(tool == TOOL_TERMINAL_RUN && import->stance == STANCE_ALLOW))
        import_whole(import, tool);
    else if (tool == TOOL_TERMINAL_RUN)
        import_command(import, whole ? "*" : specifier);
    else if (tool_is_fs(tool))
        import_path(import, specifier, tool == TOOL_FS_WRITE);
    else if (starts_with(specifier, "domain:"))
        hosts_import(import, specifier + strlen("domain:"), false);
    else
        report(import, FATE_UNSUPPORTED, "write it as WebFetch(domain:example.com)");
}

static int import_rule(const struct spot *spot, void *context)
{
    struct import *import = context;
    const char *rule = spot_string(spot);

    if (!rule)
        return -1;
    AUTO_FREE char *name = xstrdup(rule + strspn(rule, " "));
    while (ends_with(name, " "))
        name[strlen(name) - 1] = '\0';
    char *open = strchr(name, '(');
    import->spot = spot;
    if (open && !ends_with(name, ")")) {
        report(import, FATE_UNSUPPORTED, "its bracket is never closed");
        return 0;
    }
    if (open) {
        name[strlen(name) - 1] = '\0';
        *open = '\0';
    }
    import_specified(import, name, open ? open + 1 : "");
    return 0;
}

static int import_directory(const struct spot *spot, void *context)
{
    struct import *import = context;
    const char *text = spot_string(spot);

    if (!text)
        return -1;
    AUTO_FREE char *folder = path_absolute(text, import->site->cwd, import->site->home);
    AUTO_FREE char *path = paths_from(import, folder, "");
    import->spot = spot;
    if (strchr(text, '$') && pattern_misreading(text))
        report(import, FATE_UNSUPPORTED, "%s", pattern_misreading(text));
    else
        paths_import(import, path, true);
    return 0;
}

static void import_setting(struct import *import, const struct spot *spot)
{
    const char *mode = equal(spot->key, "defaultMode") ? json_string_value(spot->value) : NULL;

    import->spot = spot;
    if (mode && equal(mode, "plan")) {
        draft_list(import, "never", "fs.write");
        report(import, FATE_CHANGED, "plan: never fs.write");
    } else if (mode) {
        report(import, FATE_CHANGED,
               "%.40s: what the grant allows happens unasked, and the rest is "
               "refused",
               mode);
    } else {
        report(import, FATE_UNSUPPORTED, "a grant has no counterpart");
    }
}

int permissions_import(struct import *import, const struct spot *permissions)
{
    static const char *const lists[] = {
        [STANCE_DENY] = "deny", [STANCE_ASK] = "ask", [STANCE_ALLOW] = "allow"};
    const char *key;
    json_t *value;

    if (permissions->value && !json_is_object(permissions->value))
        return spot_fail(permissions, "this must be an object, in { }");
    if (spot_each(permissions, lists[import->stance], import_rule, import) < 0)
        return -1;
    if (import->stance != STANCE_ALLOW)
        return 0;
    json_object_foreach (permissions->value, key, value) {
        struct spot spot = spot_key(permissions, key);
        if (!equal(key, "deny") && !equal(key, "ask") && !equal(key, "allow") &&
            !equal(key, "additionalDirectories"))
            import_setting(import, &spot);
    }
    return spot_each(permissions, "additionalDirectories", import_directory, import);
}
