/* Decides which paths are hidden or read-only. Trusts the grant; paths may be anyone's. */
#include "broker/policy/inner.h"
#include "broker/policy/pattern.h"
#include "proto/path.h"

struct rule {
    struct pattern pattern;
    struct guard guard;
    bool negated;
};

struct guards {
    struct rule *rules;
    size_t count;
    size_t based; /* the rules up to here have their bases resolved with the grant's scopes */
    struct sieve sieve;
};

static struct rule *add_rule(struct guards *guards, const char *root, const char *text,
                             struct guard guard, bool negated)
{
    struct rule *rule = APPEND(guards->rules, guards->count);

    /* An exception must not follow a link that an earlier run could have planted. */
    pattern_compile(&rule->pattern, root, text, !negated);
    rule->negated = negated;
    rule->guard = guard;
    rule->guard.rule = xstrdup(guard.rule);

    sieve_add(&guards->sieve, &rule->pattern, guards->count - 1);
    return rule;
}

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
        add_rule(grant->guards, site->home, text + 1, guard, negated);
    else if (!starts_with(text, "//"))
        add_rule(grant->guards,
                 anchored || equal(text, ".") || equal(text, "./") ? site->cwd : NULL, text, guard,
                 negated);
    if (starts_with(text, "//") || (text[0] == '/' && may_be_absolute(text, site->cwd)))
        add_rule(grant->guards, "/", text, guard, negated);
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
    add_rule(guards, path, "", guard, false);
}

void guards_build(struct grant *grant)
{
    static const char state_rule[] = "Portero's state folder is never exposed";
    AUTO_FREE char *usual_state = path_join(grant->site.home, ".local/state/portero");
    AUTO_FREE char *config = path_join(grant->site.home, ".config/portero");
    struct guards *guards = grant->guards = xcalloc(1, sizeof(*guards));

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

void guards_index(struct guards *guards)
{
    for (size_t i = 0; i < guards->based; i++)
        if (!guards->rules[i].pattern.parts.count)
            sieve_add(&guards->sieve, &guards->rules[i].pattern, i);
}

struct scope *guards_base(struct guards *guards, size_t index)
{
    return index < guards->based ? &guards->rules[index].pattern.base : NULL;
}

void guards_free(struct guards *guards)
{
    for (size_t i = 0; guards && i < guards->count; i++) {
        pattern_free(&guards->rules[i].pattern);
        free((char *)guards->rules[i].guard.rule);
    }
    if (guards)
        free(guards->rules);
    free(guards);
}

void guard_add(struct grant *grant, const char *path, enum guard_kind kind, const char *rule,
               bool liftable)
{
    add_path(grant->guards, path, kind, rule, liftable);
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail) /* a jail may lift only what the agent's grant does */
            guard_add(grant->entries[i].jail, path, kind, rule,
                      liftable && guard_path(grant, path, true).kind < kind);
}

/* Whether the rule matches the path as it was written, or a folder on the way to it. */
static bool matches_on_the_way(const struct rule *rule, const char *path, bool is_folder)
{
    AUTO_FREE char *way = xstrdup(path);

    for (char *slash; (slash = strrchr(way, '/')); *slash = '\0', is_folder = true)
        if (pattern_matches(&rule->pattern, way, slash + 1, is_folder))
            return true;
    return false;
}

/* Whether the scope was meant to reach `target` although the rule matches `hit`, at or above it.
 * One that only got there through a link was not. */
static bool scope_names(const struct scope *scope, const struct rule *rule, const char *hit,
                        const char *target)
{
    if (!scope_covers(scope, target) || !path_below(scope_root(scope), hit))
        return false;
    return equal(scope_root(scope), scope->path) ||
           (!scope_is_relative(scope) && matches_on_the_way(rule, scope->path, scope->is_folder));
}

/* What is left of a liftable rule. Naming a path for reading never makes it writable. */
static enum guard_kind kind_after_lifting(const struct grant *grant, const struct rule *rule,
                                          const char *hit, const char *target)
{
    enum guard_kind kind = rule->guard.kind;

    for (size_t i = 0; i < grant->runtime_count; i++)
        if (scope_names(&grant->runtime[i], rule, hit, target))
            kind = GUARD_PROTECT;
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        for (size_t j = 0; j < entry->scope_count && entry->tool != TOOL_FS_LIST; j++) {
            if (!scope_names(&entry->scopes[j], rule, hit, target))
                continue;
            if (entry->tool == TOOL_FS_WRITE)
                return GUARD_NONE;
            kind = GUARD_PROTECT;
        }
    }
    return kind;
}

static bool has_scope_between(const struct grant *grant, const char *top, const char *path)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        for (size_t j = 0; j < grant->entries[i].scope_count; j++) {
            const struct scope *scope = &grant->entries[i].scopes[j];
            if (scope_covers(scope, path) && path_below(scope_root(scope), top))
                return true;
        }
    return false;
}

/* Installed packages and git's objects hold nobody's secrets or settings, and a mount inside them
 * would break the next install. A project that itself lies there is still a project. */
static bool in_bulk_folder(const struct grant *grant, const char *path)
{
    static const char *const folders[] = {"/node_modules", "/site-packages", "/.git/objects"};

    for (size_t i = 0; i < COUNT(folders); i++)
        for (const char *at = path; (at = strstr(at, folders[i]));) {
            at += strlen(folders[i]);
            if (*at && *at != '/')
                continue;
            AUTO_FREE char *top = xstrndup(path, (size_t)(at - path));
            if (!has_scope_between(grant, top, path))
                return true;
        }
    return false;
}

static bool rule_applies(const struct grant *grant, const struct rule *rule, const char *path,
                         const char *name, bool is_folder)
{
    if (!pattern_matches(&rule->pattern, path, name, is_folder))
        return false;
    if (rule->pattern.base.path)
        return true;
    if (rule->guard.built_in)
        return !(rule->pattern.only_files && builtin_spares(name)) && !in_bulk_folder(grant, path);
    /* As in gitignore, "tmp" does not match the project for lying in /var/tmp. */
    return !path_below(grant->site.cwd, path);
}

static struct guard stricter(struct guard a, struct guard b)
{
    return b.kind > a.kind || (b.kind == a.kind && a.liftable && !b.liftable) ? b : a;
}

/* The rules on `path`, as they bear on `target`, which is at or below it. */
static struct guard rules_on(const struct grant *grant, const char *path, const char *name,
                             bool is_folder, const char *target)
{
    const struct guards *guards = grant->guards;
    const struct rule *last[GUARD_DENY + 1] = {0}; /* of the grant's own, the last match decides */
    struct guard found = {0};

    for (uint64_t bits = sieve_pass(&guards->sieve, name); bits; bits &= bits - 1)
        for (size_t i = (size_t)__builtin_ctzll(bits); i < guards->count; i += 64) {
            const struct rule *rule = &guards->rules[i];
            if (!rule_applies(grant, rule, path, name, is_folder))
                continue;
            struct guard guard = rule->guard;
            if (guard.liftable)
                guard.kind = kind_after_lifting(grant, rule, path, target);
            if (guard.built_in)
                found = stricter(found, guard);
            else if (!last[guard.kind] || rule > last[guard.kind])
                last[guard.kind] = rule;
        }
    for (size_t kind = GUARD_PROTECT; kind <= GUARD_DENY; kind++)
        if (last[kind] && !last[kind]->negated)
            found = stricter(found, last[kind]->guard);
    return found;
}

struct guard guard_entry(const struct grant *grant, const char *path, const char *name,
                         bool is_folder)
{
    if (!sieve_pass(&grant->guards->sieve, name))
        return (struct guard){0};
    return rules_on(grant, path, name, is_folder, path);
}

struct guard guard_path(const struct grant *grant, const char *path, bool is_folder)
{
    AUTO_FREE char *way = xstrdup(path);
    struct guard found = rules_on(grant, "/", "", true, path);

    for (char *slash; (slash = strrchr(way, '/')) && slash[1]; *slash = '\0', is_folder = true)
        found = stricter(found, rules_on(grant, way, slash + 1, is_folder, path));
    return found;
}

bool guard_looks_below(const struct grant *grant, const char *folder)
{
    if (!in_bulk_folder(grant, folder))
        return true;
    for (size_t i = 0; i < grant->guards->count; i++) {
        const struct rule *rule = &grant->guards->rules[i];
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
