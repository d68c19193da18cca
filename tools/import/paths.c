/* Paths as a grant writes them, and the scopes and patterns that they become. */
#include "broker/policy/advice.h"
#include "broker/policy/guard.h"
#include "broker/policy/pattern.h"
#include "proto/path.h"
#include "tools/import/import.h"

char *paths_from(const struct import *import, const char *root, const char *rest)
{
    AUTO_FREE char *base = path_clean(xstrdup(root));
    AUTO_BUF struct buf out = BUF(4 * MIB);

    while (starts_with(rest, "./") || starts_with(rest, "../") || equal(rest, "..") ||
           *rest == '/') {
        if (starts_with(rest, ".."))
            *strrchr(base, '/') = '\0';
        rest += *rest == '/' ? 1 : 2;
        if (!*base)
            memcpy(base, "/", 2);
    }
    const char *below = path_below(base, import->site->cwd);
    buf_add_text(&out, below ? "./" : (below = path_below(base, import->site->home)) ? "~/" : "//");
    for (const char *at = below ? below : base + 1; *at; at++)
        buf_format(&out, "%s%c%s", strchr("*?[]\\{$,", *at) ? "\\" : "", *at, at[1] ? "" : "/");
    buf_add_text(&out, equal(rest, ".") ? "" : rest);
    return xstrdup(buf_text(&out));
}

char *paths_literal(const struct import *import, const char *path)
{
    AUTO_FREE char *plain = xstrdup(path);
    char *out = plain;

    if (equal(plain, "**") || ends_with(plain, "/**"))
        plain[strlen(plain) - 2] = '\0';
    for (const char *in = plain; *in; in++) {
        if (strchr("*?[", *in))
            return NULL;
        in += *in == '\\' && in[1];
        *out++ = *in;
    }
    *out = '\0';
    return path_clean(path_absolute(plain, import->site->cwd, import->site->home));
}

static void add_pattern(struct import *import, const char *path, bool writes)
{
    const char *key = writes ? "protect" : "deny", *problem = pattern_problem(path);

    if (problem) {
        report(import, FATE_UNSUPPORTED, "NOT enforced, as it is no pattern here: %s", problem);
        return;
    }
    draft_list(import, key, path);
    report(import, FATE_KEPT, "%s \"%s\"", key, path);
}

/* A scope that may be written may be read too, so either switch blocks it. */
static bool is_blocked(const struct import *import, const char *literal, bool writes)
{
    const struct merged *merged = &import->merged;
    bool inside = path_below(literal, import->site->cwd);

    for (size_t i = 0; i < merged->folders.count; i++)
        inside |= path_below(literal, merged->folders.items[i]) != NULL;
    return !inside && (merged->blocks_reads || (writes && merged->blocks_writes));
}

static const char *objection_to(const struct import *import, const char *literal, bool writes)
{
    enum guard_kind guard = guard_path(import->plain, literal, false).kind;
    const json_t *deny = json_object_get(import->grant, "deny");

    for (size_t i = 0; import->stance == STANCE_ALLOW && i < json_array_size(deny); i++) {
        AUTO_FREE char *denied = paths_literal(import, json_string_value(json_array_get(deny, i)));
        if (denied && path_below(literal, denied))
            return "it lies in a denied path, and here deny always wins";
    }
    if (is_blocked(import, literal, writes))
        return "these settings block access outside the working directories";
    if (guard == GUARD_DENY || (writes && guard == GUARD_PROTECT))
        return "a built-in rule guards this path, and an import lifts none; name it in a scope "
               "yourself if you mean it";
    if (equal(literal, "/") || path_below(literal, "/proc") || path_below(literal, "/dev") ||
        path_below(literal, "/sys"))
        return "a capsule has its own; name the folders that the agent needs";
    return NULL;
}

bool paths_can_ask(const struct import *import, const char *path, bool writes)
{
    AUTO_FREE char *literal = paths_literal(import, path);
    return literal && !objection_to(import, literal, writes) && access(literal, F_OK) == 0;
}

void paths_add_scope(struct import *import, const char *path, bool writes)
{
    AUTO_FREE char *literal = paths_literal(import, path);
    AUTO_FREE char *scope = advice_path(import->site, literal);
    bool asks = import->stance == STANCE_ASK;
    bool read_waits = (asks && !writes) || import->ask_all[TOOL_FS_READ];
    bool write_waits = asks || import->ask_all[TOOL_FS_WRITE];
    bool in_project = path_below(literal, import->site->cwd);

    if (!asks && in_project && (!writes || import->project_writable)) {
        report(import, FATE_KEPT, "it is part of the project");
        return;
    }
    if (!writes || (!asks && !in_project))
        draft_item(import, TOOL_FS_READ, read_waits, document_string(scope));
    if (writes)
        draft_item(import, TOOL_FS_WRITE, write_waits, document_string(scope));
    if (writes ? write_waits : read_waits)
        report(import, FATE_CHANGED, "%s \"%s\" with approval, and so only through the broker",
               writes ? "fs.write" : "fs.read", scope);
    else
        report(import, FATE_KEPT, "%s \"%s\"", writes ? "fs.read and fs.write" : "fs.read", scope);
}

void paths_import(struct import *import, const char *path, bool writes)
{
    AUTO_FREE char *literal = paths_literal(import, path);
    const char *objection = pattern_misreading(path) ? pattern_misreading(path)
                            : literal                ? objection_to(import, literal, writes)
                                                     : NULL;
    bool outside = starts_with(path, "//") || starts_with(path, "~/");
    AUTO_FREE char *scope = literal ? advice_path(import->site, literal) : NULL;

    if (scope && !objection)
        objection = optional_path_misreading(scope);
    if (path[0] == '!')
        report(import, FATE_UNSUPPORTED, "an exception is not carried over");
    else if (import->stance == STANCE_DENY)
        add_pattern(import, path, writes);
    else if (objection)
        report(import, FATE_UNSUPPORTED, "%s", objection);
    else if (literal && equal(literal, "/tmp"))
        report(import, FATE_CHANGED, "the capsule has a private /tmp, and not the host's");
    else if (literal)
        paths_add_scope(import, path, writes);
    else if (!outside && !strstr(path, "..") && (!writes || import->project_writable))
        report(import, FATE_KEPT, "it is part of the project");
    else
        report(import, FATE_UNSUPPORTED,
               "a scope is a whole folder or file, which would allow "
               "more than this pattern; add one yourself if you mean it");
}
