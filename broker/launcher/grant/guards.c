/* Compiles a grant's `deny` and `protect`, and the built-in rules, into its guards. Pure. */
#include "broker/compile/patterns.h"
#include "broker/launcher/grant/build.h"
#include "broker/launcher/grant/protected.h"
#include "broker/policy/builtin.h"
#include "proto/path.h"

/* "/a/b" is anchored to the project for whoever knows gitignore, and absolute for everyone else, so
 * it means both. Only "/var", in a project below /var, is surely the first. */
static bool may_be_absolute(const char *text, const char *cwd)
{
    AUTO_FREE char *path = path_clean(xstrdup(text));
    const char *rest = path_below(cwd, path);
    return strchr(path + 1, '/') || !rest || !*rest;
}

static void add_pattern(struct grant *grant, const char *written, struct guard guard,
                        bool has_exceptions)
{
    const struct grant_site *site = &grant->site;
    bool negated = written[0] == '!';
    AUTO_FREE char *text = xstrdup(written + negated);
    AUTO_FREE char *name = xformat("%s \"%s\"%s", guard.kind == GUARD_DENY ? "deny" : "protect",
                                   written, guard.built_in ? " (built-in)" : "");
    const char *slash = strchr(text, '/');
    bool anchored = slash && slash[1] && !starts_with(text, "**/");

    guard.rule = name;
    /* All that is in a folder is the folder itself, at the cost of one mask. */
    if (ends_with(text, "/**") && !negated && !has_exceptions)
        text[strlen(text) - 2] = '\0';
    if (equal(text, "~") || starts_with(text, "~/"))
        guards_add(grant->guards, site->home, text + 1, guard, negated);
    else if (!starts_with(text, "//"))
        guards_add(grant->guards,
                   anchored || equal(text, ".") || equal(text, "./") ? site->cwd : NULL, text,
                   guard, negated);
    if (starts_with(text, "//") || (text[0] == '/' && may_be_absolute(text, site->cwd)))
        guards_add(grant->guards, "/", text, guard, negated);
}

static void add_patterns(struct grant *grant, const struct list *patterns, enum guard_kind kind)
{
    size_t exceptions_end = 0;

    for (size_t i = 0; i < patterns->count; i++)
        if (patterns->items[i][0] == '!')
            exceptions_end = i;
    for (size_t i = 0; i < patterns->count; i++)
        add_pattern(grant, patterns->items[i], (struct guard){.kind = kind}, i < exceptions_end);
}

static void add_builtin(struct grant *grant, const char *const *patterns, enum guard_kind kind,
                        bool only_files)
{
    struct guard guard = {.kind = kind, .built_in = true, .liftable = true};

    for (; *patterns; patterns++) {
        add_pattern(grant, *patterns, guard, false);
        grant->guards->rules[grant->guards->count - 1].pattern.only_files = only_files;
    }
}

static void add_path(struct guards *guards, const char *path, enum guard_kind kind,
                     const char *rule, bool liftable)
{
    struct guard guard = {.kind = kind, .rule = rule, .built_in = true, .liftable = liftable};
    guards_add(guards, path, "", guard, false);
}

static void build_own(struct grant *grant)
{
    static const char state_rule[] = "Portero's state folder is never exposed";
    AUTO_FREE char *usual_state = path_join(grant->site.home, ".local/state/portero");
    AUTO_FREE char *config = path_join(grant->site.home, ".config/portero");
    struct guards *guards = xcalloc(1, sizeof(*guards));

    guards_free(grant->guards);
    grant->guards = guards;
    add_builtin(grant, builtin_deny_files, GUARD_DENY, true);
    add_builtin(grant, builtin_deny, GUARD_DENY, false);
    add_builtin(grant, builtin_protect, GUARD_PROTECT, false);
    /* As a file, it says where the repository, and so its hooks, are. */
    add_builtin(grant, (const char *[]){".git", NULL}, GUARD_PROTECT, true);
    if (grant->site.state)
        add_path(guards, grant->site.state, GUARD_DENY, state_rule, false);
    add_path(guards, usual_state, GUARD_DENY, state_rule, false);
    add_path(guards, config, GUARD_PROTECT, "Portero's profiles are never writable", false);
    add_patterns(grant, &grant->deny, GUARD_DENY);
    add_patterns(grant, &grant->protect, GUARD_PROTECT);
    guards->based = guards->count;
}

void grant_guard_database(struct grant *grant, const struct scope *file)
{
    static const char *const sidecars[] = {"", "-wal", "-shm", "-journal"};
    AUTO_FREE char *rule = xformat("the database \"%s\" is only for the db tools", file->written);

    for (size_t i = 0; i < COUNT(sidecars); i++) {
        AUTO_FREE char *path = xformat("%s%s", scope_root(file), sidecars[i]);
        guard_add(grant, path, GUARD_DENY, rule, false);
    }
}

static void guard_databases(struct grant *grant, const struct grant *holder)
{
    for (size_t i = 0; i < holder->entry_count; i++) {
        const struct grant_entry *entry = &holder->entries[i];
        for (size_t j = 0; j < entry->database_count; j++)
            if (!entry->databases[j].url)
                grant_guard_database(grant, &entry->databases[j].file);
        if (entry->jail)
            guard_databases(grant, entry->jail);
    }
    if (holder->within)
        guard_databases(grant, holder->within);
}

static void build_all(struct grant *grant)
{
    build_own(grant);
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail)
            build_own(grant->entries[i].jail);
    if (grant->within)
        build_all(grant->within);
}

void grant_build_guards(struct grant *grant)
{
    build_all(grant);
    guard_databases(grant, grant);
}

bool guard_looks_below(const struct grant *grant, const char *folder)
{
    if (!guard_in_bulk_folder(grant, folder))
        return true;
    for (size_t i = 0; i < grant->guards->count; i++) {
        const struct guard_rule *rule = &grant->guards->rules[i];
        if (!rule->negated && (rule->pattern.base.path || !rule->guard.built_in) &&
            pattern_may_match_below(&rule->pattern, folder))
            return true;
    }
    for (size_t i = 0; i < grant->entry_count; i++)
        for (size_t j = 0; j < grant->entries[i].scope_count; j++) {
            const char *root = scope_root(&grant->entries[i].scopes[j]);
            if (root && path_below(root, folder))
                return true;
        }
    return false;
}
