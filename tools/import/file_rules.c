/* Read(path) and Edit(path), with the reach that Claude Code gives them. */
#include <fnmatch.h>
#include <sys/stat.h>

#include "broker/policy/pattern.h"
#include "proto/path.h"
#include "tools/import/import.h"

struct file_rule {
    const char *root; /* NULL for a relative rule, which starts at every working directory */
    char *glob;
    bool writes, is_own; /* the second for "/path" */
};

/* A relative rule that restricts matches at any depth if it is one name, even after "./" or before
 * a last double star. Returns its pattern, or NULL. */
static char *any_depth(const struct file_rule *rule)
{
    AUTO_FREE char *name = xstrdup(rule->glob);

    if (rule->root)
        return NULL;
    if (ends_with(name, "/**"))
        name[strlen(name) - strlen("/**")] = '\0';
    const char *slash = strchr(name, '/');
    if (!*name || equal(name, "**") || equal(name, "..") || equal(name, "../") ||
        (slash && slash[1] && !starts_with(name, "**/")))
        return NULL;
    return xformat("%s%s", strchr("~! ", *name) ? "**/" : "", name);
}

/* The rule at each folder where it starts, other than the first. */
static void add_other_starts(const struct import *import, const struct file_rule *rule,
                             const char *glob, struct list *paths)
{
    const struct list *folders = &import->merged.folders;

    /* The file lies where it does not say which project is meant, so both are restricted. */
    if (rule->is_own && import->file->root_is_guess && !equal(rule->root, import->site->cwd))
        list_take(paths, paths_from(import, import->site->cwd, glob));
    for (size_t i = 0; !rule->root && !starts_with(glob, "..") && i < folders->count; i++)
        if (!equal(folders->items[i], import->site->cwd))
            list_take(paths, paths_from(import, folders->items[i], glob));
}

/* Returns false, after the report, if the grant cannot take the patterns. */
static bool refuse_paths(struct import *import, const struct list *paths, bool writes)
{
    AUTO_LIST struct list patterns = {0};
    const char *problem = NULL;

    for (size_t i = 0; !problem && i < paths->count; i++)
        if (!(problem = pattern_problem(paths->items[i])))
            glob_add_spellings(&patterns, paths->items[i]);
    for (size_t i = 0; i < patterns.count; i++) {
        const char *own = pattern_problem(patterns.items[i]);
        if (own)
            report_difference(import, "NOT in every letter case, for which it is too long");
        else
            draft_list(import, writes ? "protect" : "deny", patterns.items[i]);
    }
    if (problem)
        report(import, FATE_UNSUPPORTED, "NOT enforced, as it is no pattern here: %s", problem);
    return !problem;
}

/* Approval takes a scope, which is one path. Wherever else the rule matches, it refuses. */
static void import_ask(struct import *import, const struct file_rule *rule, const char *first,
                       const char *anywhere)
{
    AUTO_FREE char *glob = anywhere ? xformat("**/%s", anywhere) : xstrdup(rule->glob);
    AUTO_LIST struct list others = {0};

    if (anywhere)
        list_take(&others, xformat("./*/%s", glob));
    add_other_starts(import, rule, glob, &others);
    if (!refuse_paths(import, &others, rule->writes))
        return;
    if (others.count)
        report_difference(import, "wherever else it matches, it is refused");
    report_difference(import, "the path in another letter case is NOT covered");
    paths_add_scope(import, first, rule->writes);
}

/* Whether the rule is about the whole of something by one of these names. */
static bool names_all_of(const struct file_rule *rule, const char *names)
{
    AUTO_FREE char *pattern = xformat("?(*/)@(%s)*(/|/\\*|/\\*\\*)", names);
    return fnmatch(pattern, rule->glob, FNM_EXTMATCH) == 0;
}

/* Claude Code applies these rules to its own tools, and people write them to keep the model's
 * context small. Here they would bind every program. Returns true if the rule is left out. */
static bool breaks_programs(struct import *import, const struct file_rule *rule)
{
    static const char needed[] =
        "node_modules|.git|.git/objects|?(.)venv|site-packages|vendor|package-lock.json|"
        "pnpm-lock.yaml|@(yarn|Cargo|poetry|uv|composer|Gemfile|\\*).lock|go.sum";
    static const char used[] =
        ".git/@(config|index|HEAD|refs)|build|dist|target|out|coverage|.next|"
        ".nuxt|.gradle|.cache|__pycache__";

    if (!rule->writes && names_all_of(rule, needed)) {
        report(import, FATE_UNSUPPORTED,
               "NOT enforced: here it would hide this from every program, and break git or the "
               "project's tools. If that is meant, add it to \"deny\"");
        return true;
    }
    if (names_all_of(rule, needed) ||
        (names_all_of(rule, used) && !(rule->writes && strstr(rule->glob, ".git/config"))))
        report_difference(import,
                          "here it binds every program, so the tools that use this will fail");
    return false;
}

static void import_restriction(struct import *import, const struct file_rule *rule,
                               const char *first)
{
    AUTO_FREE char *anywhere = any_depth(rule);
    AUTO_LIST struct list paths = {0};

    if (breaks_programs(import, rule))
        return;
    if (import->stance == STANCE_ASK && !pattern_problem(first) &&
        paths_can_ask(import, first, rule->writes)) {
        import_ask(import, rule, first, anywhere);
        return;
    }
    if (import->stance == STANCE_ASK)
        report_difference(import,
                          "only a plain path that exists can wait for approval, so it is refused");
    list_add(&paths, anywhere ? anywhere : first);
    if (!anywhere)
        add_other_starts(import, rule, rule->glob, &paths);
    if (refuse_paths(import, &paths, rule->writes))
        report(import, FATE_KEPT, "%s \"%s\", %sin any letter case%s",
               rule->writes ? "protect" : "deny", paths.items[0],
               anywhere ? "at any depth and " : "",
               paths.count > 1 ? ", and from each other folder where it starts" : "");
}

/* Claude Code allows a path only if the rules also allow where it leads. */
static bool passes_a_link(const struct import *import, const char *root, const char *path)
{
    AUTO_FREE char *literal = paths_literal(import, path);
    const char *rest = literal ? path_below(literal, root) : NULL;

    if (!rest)
        return false;
    AUTO_FREE char *real = path_resolve(literal), *real_root = path_resolve(root);
    const char *real_rest = path_below(real, real_root);
    return !real_rest || !equal(real_rest, rest);
}

static bool names_a_file(const struct import *import, const char *path)
{
    AUTO_FREE char *literal = paths_literal(import, path);
    struct stat status;

    return literal && stat(literal, &status) == 0 && !S_ISDIR(status.st_mode);
}

static void import_glob(struct import *import, struct file_rule *rule, const char *text)
{
    AUTO_FREE char *slashed = xformat("/%s/", text);
    bool has_dots = strstr(slashed, "/./") || strstr(slashed, "/../"), widened = false;
    AUTO_FREE char *glob = rule->glob = glob_translate(text, &widened);
    const char *root = rule->root ? rule->root : import->site->cwd;
    AUTO_FREE char *first = paths_from(import, root, glob);

    if (import->stance != STANCE_ALLOW) {
        if (has_dots)
            report_difference(import, "Claude Code matches nothing with \".\" or \"..\" in a path");
        if (widened)
            report_difference(import, "part of it has no counterpart, and matches any text");
        import_restriction(import, rule, first);
    } else if (has_dots) {
        report(
            import, FATE_UNSUPPORTED,
            "Claude Code matches nothing with \".\" or \"..\" in a path; start it with // or ~/");
    } else if (ends_with(glob, "/") && names_a_file(import, first)) {
        report(import, FATE_UNSUPPORTED, "it ends with a slash, and names no folder");
    } else if (passes_a_link(import, root, first)) {
        report(import, FATE_UNSUPPORTED,
               "it leads through a link, which Claude Code does not allow; name the link's target");
    } else {
        paths_import(import, first, rule->writes);
    }
}

void file_rule_import(struct import *import, const char *specifier, bool writes)
{
    AUTO_FREE char *text = xstrdup(specifier);
    struct file_rule rule = {.writes = writes, .is_own = text[0] == '/' && text[1] != '/'};

    while (ends_with(text, " ") && !ends_with(text, "\\ "))
        text[strlen(text) - 1] = '\0';
    rule.root = rule.is_own               ? import->file->root
                : starts_with(text, "//") ? "/"
                : starts_with(text, "~/") ? import->site->home
                                          : NULL;
    const char *rest = text + (rule.is_own ? 1 : rule.root || starts_with(text, "./") ? 2 : 0);

    if (text[0] == '!')
        report(import, FATE_UNSUPPORTED, "an exception is not carried over");
    else if (pattern_misreading(text))
        report(import, FATE_UNSUPPORTED, "%s%s",
               import->stance == STANCE_ALLOW ? "" : "NOT enforced: ", pattern_misreading(text));
    else if (equal(text, "~") || (!rest[strspn(rest, "./")] && !strstr(rest, "..")))
        report(import, FATE_UNSUPPORTED,
               "Claude Code matches nothing with it; end it with /** for the whole folder");
    else
        import_glob(import, &rule, rest);
}
