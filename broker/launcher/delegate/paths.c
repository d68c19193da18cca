/* Resolves a sub-agent's paths as its parent sees them. Where the parent's programs cannot look, a
 * path is taken as it is written, so the answer tells nothing of the host or of a private scope. */
#include <limits.h>
#include <sys/stat.h>

#include "broker/compile/patterns.h"
#include "broker/launcher/delegate/delegate.h"
#include "proto/path.h"

enum {
    MAX_LINKS = 40,
    MAX_NAMES = 256, /* in a path and its links: each costs a look-up */
};

struct resolver {
    const struct plan *parent;
    const char *real_home;
    const struct scope **missing;
};

static bool is_shown(const struct plan *plan, const char *path)
{
    const struct point *point = plan_point_of(plan, path);
    return point && point->shown != MOUNTED_NOT;
}

/* The parent's scope that was written so, if it was. Its capsule has a link there. */
static const struct scope *find_written(const struct grant *grant, const char *path)
{
    for (size_t i = 0; i < grant->runtime_count; i++)
        if (equal(grant->runtime[i].path, path))
            return &grant->runtime[i];
    for (size_t i = 0; i < grant->entry_count; i++)
        for (size_t k = 0; k < grant->entries[i].scope_count; k++)
            if (equal(grant->entries[i].scopes[k].path, path))
                return &grant->entries[i].scopes[k];
    return NULL;
}

/* Where `path` leads if it is a link for the parent; else NULL. */
static char *link_at(const struct resolver *resolver, const char *path)
{
    const struct grant *grant = resolver->parent->grant;
    char target[PATH_MAX] = "";

    if (is_shown(resolver->parent, path)) {
        AUTO_CLOSE int at = template_locate(resolver->parent, path);
        return at >= 0 && readlinkat(at, "", target, sizeof(target) - 1) > 0 ? xstrdup(target)
                                                                             : NULL;
    }
    const struct scope *scope = find_written(grant, path);
    const char *real = scope                           ? scope->real
                       : equal(path, grant->site.home) ? resolver->real_home
                                                       : NULL;
    return real && !equal(real, path) ? xstrdup(real) : NULL;
}

static char *follow(const struct resolver *resolver, const char *path)
{
    AUTO_FREE char *done = xstrdup("/"), *todo = xstrdup(path);
    const struct scope *same = find_written(resolver->parent->grant, path);
    int links = 0, names = 0;

    if (same && same->real)
        return xstrdup(same->real);
    for (char *rest = todo, *name; (name = strsep(&rest, "/"));) {
        AUTO_FREE char *next = path_clean(path_join(done, name));
        AUTO_FREE char *target = *name && links < MAX_LINKS ? link_at(resolver, next) : NULL;
        if (++names > MAX_NAMES || strlen(next) >= PATH_MAX)
            return xstrdup(path);
        if (!target) {
            free(done);
            done = take_pointer(&next);
            continue;
        }
        char *longer = xformat("%s/%s", target, rest ? rest : "");
        links++;
        free(todo);
        rest = todo = longer;
        if (target[0] == '/')
            done[1] = '\0';
    }
    return take_pointer(&done);
}

static void resolve_scope(const struct resolver *resolver, struct scope *scope)
{
    const struct scope *same = find_written(resolver->parent->grant, scope->path);
    struct stat status;

    free(scope->real);
    scope->real = follow(resolver, scope->path);
    const struct point *point = plan_point_of(resolver->parent, scope->real);
    bool looks = is_shown(resolver->parent, scope->real);
    AUTO_CLOSE int at = looks ? template_locate(resolver->parent, scope->real) : -1;
    bool exists =
        at >= 0 && fstat(at, &status) == 0 && (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode));

    scope->is_folder = exists ? S_ISDIR(status.st_mode) : !point || point->is_folder;
    scope->absent = scope->optional && (looks ? !exists : same && same->absent);
    if (scope->absent)
        free(take_pointer(&scope->real));
    else if (looks && !exists && !*resolver->missing)
        *resolver->missing = scope;
}

/* Whatever the worker said of it is dropped. */
static void take_as_written(struct scope *scope)
{
    free(take_pointer(&scope->real));
    scope->absent = false;
}

static void resolve_grant(const struct resolver *resolver, struct grant *grant)
{
    for (struct grant_entry *entry = grant->entries; entry < grant->entries + grant->entry_count;
         entry++) {
        for (size_t i = 0; i < entry->scope_count; i++)
            resolve_scope(resolver, &entry->scopes[i]);
        for (size_t i = 0; i < entry->endpoint_count; i++)
            take_as_written(&entry->endpoints[i].socket);
        for (size_t i = 0; i < entry->database_count; i++)
            take_as_written(&entry->databases[i].file);
        if (entry->jail)
            resolve_grant(resolver, entry->jail);
    }
    for (size_t i = 0; i < grant->runtime_count; i++)
        resolve_scope(resolver, &grant->runtime[i]);
    for (size_t i = 0; i < grant->guards->based; i++) {
        struct scope *base = &grant->guards->rules[i].pattern.base;
        if (base->path)
            base->real = follow(resolver, base->path);
    }
    guards_index(grant->guards);
}

void delegate_resolve(struct grant *grant, const struct plan *parent, const char *real_home,
                      const struct scope **missing)
{
    *missing = NULL;
    resolve_grant(&(struct resolver){parent, real_home, missing}, grant);
}
