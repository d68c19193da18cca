/* Decides which paths are hidden or read-only. Trusts the grant; paths may be anyone's. */
#include "broker/policy/guard.h"

#include "broker/policy/builtin.h"
#include "proto/path.h"

void guard_add(struct grant *grant, const char *path, enum guard_kind kind, const char *rule,
               bool liftable)
{
    struct guards *guards = grant->guards;
    AUTO_FREE char *key = xformat("/%s/", path_name(path));

    sieve_add(&guards->sieve, key, guards->count);
    *APPEND(guards->rules, guards->count) = (struct guard_rule){
        .root = xstrdup(path),
        .glob = xstrdup(""),
        .pattern.base = {.written = xstrdup(path), .path = xstrdup(path), .optional = true},
        .guard = {.kind = kind, .rule = xstrdup(rule), .built_in = true, .liftable = liftable}};
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail) /* a jail may lift only what the agent's grant does */
            guard_add(grant->entries[i].jail, path, kind, rule,
                      liftable && guard_path(grant, path, true).kind < kind);
}

/* Whether the rule matches the path as it was written, or a folder on the way to it. */
static bool matches_on_the_way(const struct guard_rule *rule, const char *path, bool is_folder)
{
    AUTO_FREE char *way = xstrdup(path);

    for (char *slash; (slash = strrchr(way, '/')); *slash = '\0', is_folder = true)
        if (pattern_matches(&rule->pattern, way, slash + 1, is_folder))
            return true;
    return false;
}

/* Whether the scope was meant to reach `target` although the rule matches `hit`, at or above it.
 * One that only got there through a link was not. */
static bool scope_names(const struct scope *scope, const struct guard_rule *rule, const char *hit,
                        const char *target)
{
    if (!scope_covers(scope, target) || !path_below(scope_root(scope), hit))
        return false;
    return equal(scope_root(scope), scope->path) ||
           (!scope_is_relative(scope) && matches_on_the_way(rule, scope->path, scope->is_folder));
}

/* What is left of a liftable rule. Naming a path for reading never makes it writable. */
static enum guard_kind kind_after_lifting(const struct grant *grant, const struct guard_rule *rule,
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
bool guard_in_bulk_folder(const struct grant *grant, const char *path)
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

/* Nor does a package in a cache or a vendored tree, unless the run or a scope starts within it. */
static bool in_package(const struct grant *grant, const char *path)
{
    AUTO_FREE char *top = builtin_package_of(path);
    return top && !has_scope_between(grant, top, path) && !path_below(grant->site.cwd, top);
}

static bool rule_applies(const struct grant *grant, const struct guard_rule *rule, const char *path,
                         const char *name, bool is_folder)
{
    if (!pattern_matches(&rule->pattern, path, name, is_folder))
        return false;
    if (rule->pattern.base.path)
        return true;
    if (rule->guard.built_in)
        return !(rule->pattern.only_files && builtin_spares(name)) &&
               !guard_in_bulk_folder(grant, path) && !in_package(grant, path);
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
    const struct guard_rule *last[GUARD_DENY + 1] = {0}; /* of its own, the last match decides */
    struct guard found = {0};
    AUTO_FREE struct sieve_key *keys = NULL;

    for (size_t i = sieve_pass(&guards->sieve, path, 2, &keys); i-- > 0;) {
        const struct guard_rule *rule = &guards->rules[keys[i].rule];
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
    struct guard own = rules_on(grant, path, name, is_folder, path);
    return grant->parent ? stricter(guard_entry(grant->parent, path, name, is_folder), own) : own;
}

bool guard_is_far(const struct grant *grant, const char *path)
{
    AUTO_FREE struct sieve_key *keys = NULL;
    return !grant->parent && !sieve_pass(&grant->guards->sieve, path, SIZE_MAX, &keys) &&
           !sieve_pass(&grant->guards->sieve, "/", 1, &keys);
}

struct guard guard_path(const struct grant *grant, const char *path, bool is_folder)
{
    AUTO_FREE char *way = xstrdup(path);
    struct guard found = rules_on(grant, "/", "", true, path);

    /* Matching takes time with the square of the depth, and here an agent chose both sides. */
    for (size_t i = 0, depth = 0; grant->parent && path[i]; i++)
        if ((depth += path[i] == '/') > 64)
            return (struct guard){GUARD_DENY, "a sub-agent's paths are at most 64 names deep", true,
                                  false};
    if (grant->parent)
        found = stricter(guard_path(grant->parent, path, is_folder), found);
    for (char *slash; (slash = strrchr(way, '/')) && slash[1]; *slash = '\0', is_folder = true)
        found = stricter(found, rules_on(grant, way, slash + 1, is_folder, path));
    return found;
}
