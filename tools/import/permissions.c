/* Claude Code's `permissions`: rules of the form Tool or Tool(specifier). */
#include <fnmatch.h>

#include "broker/policy/pattern.h"
#include "proto/path.h"
#include "tools/import/import.h"

/* A rule without a specifier. */
static void import_whole(struct import *import, enum tool_id tool)
{
    const char *name = tool_name(tool);

    if (import->stance == STANCE_DENY) {
        draft_list(import, "never", name);
        /* Claude Code writes no file that it may not read. */
        if (tool == TOOL_FS_READ)
            draft_list(import, "never", "fs.write");
        if (tool == TOOL_FS_WRITE)
            report_difference(import, "Claude Code turns off only that one of its writing tools");
        if (tool == TOOL_TERMINAL_RUN)
            report_difference(import, command_caveat);
        report(import, FATE_KEPT, "never %s%s", name, tool == TOOL_FS_READ ? " and fs.write" : "");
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

static const struct claude_tool {
    const char *name;
    enum tool_id tool;
    bool stands_for_all; /* Claude Code applies its specifiers to every tool of the kind */
} claude_tools[] = {
    {"Read", TOOL_FS_READ, true},        {"Edit", TOOL_FS_WRITE, true},
    {"Bash", TOOL_TERMINAL_RUN, true},   {"WebFetch", TOOL_WEB_GET, true},
    {"Write", TOOL_FS_WRITE, false},     {"Grep", TOOL_FS_READ, false},
    {"Glob", TOOL_FS_READ, false},       {"LS", TOOL_FS_READ, false},
    {"MultiEdit", TOOL_FS_WRITE, false}, {"NotebookEdit", TOOL_FS_WRITE, false},
};

static void import_tool(struct import *import, const struct claude_tool *row, const char *specifier)
{
    enum tool_id tool = row->tool;
    bool allows = import->stance == STANCE_ALLOW;
    bool whole = equal(specifier, "*") || (tool == TOOL_WEB_GET && equal(specifier, "domain:*"));

    if (!row->stands_for_all && !whole)
        report_difference(import, "Claude Code takes a path only from Read and Edit rules");
    if (!row->stands_for_all && allows)
        report(import, FATE_UNSUPPORTED,
               "a capsule cannot tell one file tool from another, so this would widen; Read and "
               "Edit rules are carried over");
    else if (!row->stands_for_all && whole && !equal(row->name, "Write"))
        report(import, FATE_UNSUPPORTED,
               "a capsule cannot tell this from other file access; only Claude Code can apply the "
               "rule");
    else if (whole && !(tool == TOOL_TERMINAL_RUN && allows))
        import_whole(import, tool);
    else if (tool == TOOL_TERMINAL_RUN)
        command_rule_import(import, specifier);
    else if (tool_is_fs(tool))
        file_rule_import(import, specifier, tool == TOOL_FS_WRITE);
    else if (starts_with(specifier, "domain:"))
        host_rule_import(import, specifier + strlen("domain:"), false);
    else
        report(import, FATE_UNSUPPORTED, "write it as WebFetch(domain:example.com)");
}

/* A deny or ask rule may name tools with a wildcard. It is reported once for each. */
static void import_named(struct import *import, const char *name, const char *specifier)
{
    bool is_glob = import->stance != STANCE_ALLOW && strchr(name, '*') && equal(specifier, "*");
    bool found = false;

    for (size_t i = 0; i < COUNT(claude_tools); i++) {
        if (is_glob ? fnmatch(name, claude_tools[i].name, 0) != 0
                    : !equal(name, claude_tools[i].name))
            continue;
        if (is_glob)
            report_difference(import, "only Claude Code can apply it to its other tools");
        import_tool(import, &claude_tools[i], specifier);
        found = true;
    }
    if (!found)
        report(import, FATE_UNSUPPORTED, "%s",
               starts_with(name, "mcp__")
                   ? "a server needs an mcp.NAME entry with its command; add that yourself"
                   : "a capsule does not see this tool; only Claude Code can apply the rule");
}

static int import_rule(const struct field *field, void *context)
{
    struct import *import = context;
    const char *rule = field_string(field), *ignored = merge_ignores_rules(import, import->file);

    if (!rule)
        return -1;
    AUTO_FREE char *name = xstrdup(rule + strspn(rule, " "));
    while (ends_with(name, " "))
        name[strlen(name) - 1] = '\0';
    if (!equal(name, rule))
        ignored = "Claude Code ignores a rule with a space before or after it";
    char *open = strchr(name, '(');
    import->field = field;
    if (open && (!ends_with(name, ")") || equal(open, "()"))) {
        report(import, FATE_UNSUPPORTED, "Claude Code ignores it, as its bracket is %s",
               equal(open, "()") ? "empty" : "never closed");
        return 0;
    }
    if (ignored && import->stance == STANCE_ALLOW) {
        report(import, FATE_UNSUPPORTED, "%s", ignored);
        return 0;
    }
    if (ignored)
        report_difference(import, ignored);
    if (open) {
        name[strlen(name) - 1] = '\0';
        *open = '\0';
    }
    import_named(import, name, open ? open + 1 : "*");
    return 0;
}

static int import_directory(const struct field *field, void *context)
{
    struct import *import = context;
    const char *text = field_string(field), *ignored = merge_ignores_folders(import, import->file);

    if (!text)
        return -1;
    AUTO_FREE char *folder = path_absolute(text, import->site->cwd, import->site->home);
    AUTO_FREE char *path = paths_from(import, folder, "");
    import->field = field;
    if (ignored)
        report(import, FATE_UNSUPPORTED, "%s", ignored);
    else if (strchr(text, '$') && pattern_misreading(text))
        report(import, FATE_UNSUPPORTED, "%s", pattern_misreading(text));
    else {
        report_difference(import, "it is writable unasked, as the project is");
        paths_import(import, path, true);
    }
    return 0;
}

int permissions_import(struct import *import, const struct field *permissions)
{
    static const char *const lists[] = {
        [STANCE_DENY] = "deny", [STANCE_ASK] = "ask", [STANCE_ALLOW] = "allow"};
    const char *key;
    json_t *value;

    if (permissions->value && !json_is_object(permissions->value))
        return field_fail(permissions, "this must be an object, in { }");
    for (enum stance list = STANCE_DENY; list <= STANCE_ALLOW; list++) {
        /* Where no question may be asked, Claude Code refuses what it would have asked about. */
        enum stance stance = list == STANCE_ASK && import->merged.never_asks ? STANCE_DENY : list;
        if (stance == import->stance &&
            field_each(permissions, lists[list], import_rule, import) < 0)
            return -1;
    }
    if (import->stance != STANCE_ALLOW)
        return 0;
    json_object_foreach (permissions->value, key, value) {
        struct field field = field_key(permissions, key);
        import->field = &field;
        if (!equal(key, "deny") && !equal(key, "ask") && !equal(key, "allow") &&
            !equal(key, "additionalDirectories"))
            merge_report(import);
    }
    import->field = NULL;
    return field_each(permissions, "additionalDirectories", import_directory, import);
}
