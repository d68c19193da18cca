/* Ties a grant's paths to the file system. An earlier run may have planted links anywhere that it
 * could write, so where they lead is checked. */
#include "broker/launcher/grant/resolve.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>

#include "broker/compile/patterns.h"
#include "broker/launcher/grant/bounds.h"
#include "broker/launcher/grant/private.h"
#include "broker/policy/match.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

enum scope_use {
    USE_FILES, /* it is mounted, or opened by the broker */
    USE_DATABASE,
    USE_SOCKET,
    USE_GUARD,
};

struct visit {
    struct grant *grant;
    struct scope *scope;
    enum scope_use use;
    const char *owner; /* the tool or key */
    bool is_bound;     /* under `within`, and so never mounted */
};

struct visits {
    struct visit *items;
    size_t count;
};

static void add_visit(struct visits *visits, struct visit visit)
{
    if (visit.scope->path)
        *APPEND(visits->items, visits->count) = visit;
}

static void collect(struct visits *visits, struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        struct grant_entry *entry = &grant->entries[i];
        const char *name = entry->name;
        for (size_t j = 0; j < entry->scope_count; j++)
            add_visit(visits, (struct visit){grant, &entry->scopes[j], USE_FILES, name, false});
        for (size_t j = 0; j < entry->endpoint_count; j++)
            add_visit(visits,
                      (struct visit){grant, &entry->endpoints[j].socket, USE_SOCKET, name, false});
        for (size_t j = 0; j < entry->database_count; j++)
            add_visit(visits,
                      (struct visit){grant, &entry->databases[j].file, USE_DATABASE, name, false});
        if (entry->jail)
            collect(visits, entry->jail);
    }
    for (size_t i = 0; i < grant->runtime_count; i++)
        add_visit(visits, (struct visit){grant, &grant->runtime[i], USE_FILES, "runtime", false});
    for (size_t i = 0; i < grant->guards->based; i++)
        add_visit(visits, (struct visit){grant, &grant->guards->rules[i].pattern.base, USE_GUARD,
                                         "", false});
    size_t own = visits->count;
    if (grant->within)
        collect(visits, grant->within);
    while (own < visits->count)
        visits->items[own++].is_bound = true;
}

struct scope **grant_scopes(struct grant *grant, size_t *count)
{
    struct visits visits = {0};

    collect(&visits, grant);
    struct scope **scopes = xcalloc(visits.count, sizeof(*scopes));
    for (size_t i = 0; i < visits.count; i++)
        scopes[i] = visits.items[i].scope;
    *count = visits.count;
    free(visits.items);
    return scopes;
}

bool path_is_direct(const char *path)
{
    if (*path != '/' || strstr(path, "/.."))
        return false;
    AUTO_CLOSE int at = open_resolved(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    return at >= 0 || errno == ENOENT;
}

char *path_real(const char *path)
{
    bool is_plain = *path == '/' && !strstr(path, "/..");
    AUTO_CLOSE int at =
        is_plain ? open_resolved(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS) : -1;

    return at >= 0 ? path_clean(xstrdup(path)) : realpath(path, NULL);
}

char *path_resolve(const char *path)
{
    if (path_is_direct(path))
        return path_clean(xstrdup(path));
    char *real = realpath(path, NULL);
    if (!real && errno == ENOMEM)
        die("out of memory");
    if (real || equal(path, "/"))
        return real ? real : xstrdup("/");

    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *real_parent = path_resolve(parent);
    return path_clean(path_join(real_parent, path_name(path)));
}

struct resolver {
    const char *home, *real_home, *real_state;
    struct list *missing;
    struct fault *fault;
};

/* As path_resolve(), but every run pays for this: most bases lie in the home folder and are absent,
 * which a call or two can tell. */
static char *resolve_base(const struct resolver *resolver, const char *path)
{
    const char *rest = path_below(path, resolver->home);
    if (!rest)
        return path_resolve(path);

    AUTO_FREE char *real = path_join(resolver->real_home, rest);
    struct stat status;
    for (size_t end = strlen(real) - strlen(rest); real[end];) {
        end += 1 + strcspn(real + end + 1, "/");
        AUTO_FREE char *way = xstrndup(real, end);
        if (lstat(way, &status) < 0)
            break;
        if (S_ISLNK(status.st_mode))
            return path_resolve(path);
    }
    return take_pointer(&real);
}

/* --write adds fs.read as well, which comes first and is not what was typed. */
static const char *owner_of(const struct visit *visit)
{
    for (size_t i = 0; equal(visit->owner, "fs.read") && i < visit->grant->entry_count; i++) {
        const struct grant_entry *entry = &visit->grant->entries[i];
        for (size_t j = 0; entry->tool == TOOL_FS_WRITE && j < entry->scope_count; j++)
            if (!entry->scopes[j].optional &&
                equal(entry->scopes[j].written, visit->scope->written))
                return entry->name;
    }
    return visit->owner;
}

static int fail_missing(const struct visit *visit, struct fault *fault)
{
    const struct scope *scope = visit->scope;
    const char *owner = owner_of(visit);

    if (errno != ENOENT)
        return fail_errno(fault, "%s \"%s\": cannot reach %s", owner, scope->written, scope->path);
    return fail(fault, "%s \"%s\": %s does not exist; %s", owner, scope->written, scope->path,
                strchr(scope->written, '*')   ? "a scope is a plain path that covers all below it, "
                                                "not a pattern"
                : strchr(scope->written, '$') ? "variables are not expanded, but ~/ is"
                : equal(owner, "fs.write") ? "create it first, or name the folder that will hold it"
                                           : "create it, or correct the path");
}

int point_check(const char *path, struct fault *fault)
{
    if (path_below(CAPSULE_FOLDER, path) || path_below(path, CAPSULE_FOLDER) ||
        path_below(path, "/proc") || path_below(path, "/sys") ||
        (path_below(path, "/dev") && !starts_with(path, "/dev/shm/")))
        return fail(fault,
                    "%s cannot be granted: it overlaps the capsule's own /proc, /sys, /dev "
                    "or " CAPSULE_FOLDER ". Name the folders that are needed",
                    path);
    return 0;
}

static int check_place(const struct resolver *resolver, const struct visit *visit)
{
    const struct scope *scope = visit->scope;
    const char *problem = NULL;

    if (scope_is_relative(scope) && !equal(scope->real, scope->path) &&
        !path_below(scope->real, visit->grant->site.cwd))
        problem = "a link leads out of the working directory; if you mean that, write this path";
    else if (visit->use == USE_SOCKET)
        return 0;
    else if (resolver->real_state && path_below(scope->real, resolver->real_state))
        problem = "that is in Portero's state folder, which no grant can expose";
    else if (visit->use == USE_DATABASE && scope->is_folder)
        problem = "that is a folder; name the database's file";
    if (!problem)
        return visit->use == USE_FILES && !visit->is_bound
                   ? point_check(scope->real, resolver->fault)
                   : 0;
    return fail(resolver->fault, "%s \"%s\" is %s: %s", owner_of(visit), scope->written,
                scope->real, problem);
}

static int resolve_scope(const struct resolver *resolver, const struct visit *visit)
{
    struct scope *scope = visit->scope;
    struct stat status;

    free(scope->real);
    if (visit->use == USE_GUARD || visit->use == USE_SOCKET) {
        scope->real = resolve_base(resolver, scope->path);
        return visit->use == USE_GUARD ? 0 : check_place(resolver, visit);
    }
    scope->real = path_real(scope->path);
    if (!scope->real && scope->optional && errno == ENOENT)
        return 0;
    if (!scope->real && resolver->missing && errno == ENOENT) {
        fail_missing(visit, resolver->fault);
        if (!list_has(resolver->missing, resolver->fault->text))
            list_add(resolver->missing, resolver->fault->text);
        scope->real = path_resolve(scope->path);
        scope->is_folder = visit->use == USE_FILES && ends_with(scope->written, "/");
        return check_place(resolver, visit);
    }
    if (!scope->real || stat(scope->real, &status) < 0)
        return fail_missing(visit, resolver->fault);
    scope->is_folder = S_ISDIR(status.st_mode);
    if (S_ISSOCK(status.st_mode))
        return fail(resolver->fault, "%s \"%s\" is a socket; grant net.connect to \"unix:%s\"",
                    visit->owner, scope->written, scope->written);
    return check_place(resolver, visit);
}

/* A server that the agent could rewrite would lend the agent its own, separate grant. Folders among
 * its arguments are what it works on; files may be its code. */
static int check_server(const struct grant *grant, const struct grant_entry *entry,
                        struct fault *fault)
{
    for (size_t i = 0; i < entry->command.count; i++) {
        const char *argument = entry->command.items[i];
        AUTO_FREE char *path =
            path_clean(path_absolute(argument, grant->site.cwd, grant->site.home));
        AUTO_FREE char *real = path_resolve(path);
        struct stat status;
        bool is_code = i == 0 ? strchr(argument, '/') != NULL
                              : stat(real, &status) == 0 && S_ISREG(status.st_mode);
        if (is_code && (grant_lets_write(grant, path) || grant_lets_write(grant, real)))
            return fail(fault,
                        "%s: the agent can write %s, which its command runs; move the server "
                        "out of every fs.write scope, or list its folder under \"protect\"",
                        entry->name, real);
    }
    return 0;
}

static bool shows_through_runtime(const struct grant *inner, const char *path)
{
    bool overlaps = false;

    for (size_t i = 0; i < inner->entry_count; i++)
        if (inner->entries[i].tool == TOOL_FS_READ && entry_find_scope(&inner->entries[i], path))
            return false;
    for (size_t i = 0; i < inner->runtime_count; i++)
        overlaps |= inner->runtime[i].real && (scope_covers(&inner->runtime[i], path) ||
                                               path_below(inner->runtime[i].real, path));
    return overlaps;
}

/* An inherited `runtime` folder must not show what the outer grant keeps unmounted. */
static void hide_unmounted(struct grant *inner, const struct grant *outer)
{
    for (size_t i = 0; i < outer->entry_count; i++) {
        const struct grant_entry *entry = &outer->entries[i];
        bool unmounted =
            entry->tool == TOOL_FS_READ && (entry->is_private || entry->needs_approval);
        for (size_t j = 0; unmounted && j < entry->scope_count; j++)
            if (entry->scopes[j].real && shows_through_runtime(inner, entry->scopes[j].real))
                guard_add(inner, entry->scopes[j].real, GUARD_DENY,
                          "the outer grant keeps this scope unmounted", false);
    }
}

/* Adds the guards that depend on where paths lead. */
static void settle(struct grant *grant)
{
    struct visits visits = {0};
    const struct grant *indexed = NULL;

    collect(&visits, grant);
    for (size_t i = 0; i < visits.count; i++) {
        const struct visit *visit = &visits.items[i];
        visit->scope->absent = !visit->scope->real;
        if (visit->use == USE_DATABASE && visit->scope->real &&
            !equal(visit->scope->real, visit->scope->path))
            grant_guard_database(grant, visit->scope);
        if (visit->use == USE_GUARD && visit->grant != indexed)
            guards_index((indexed = visit->grant)->guards);
    }
    free(visits.items);
    if (grant->within)
        hide_unmounted(grant, grant->within);
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail)
            hide_unmounted(grant->entries[i].jail, grant);
}

static int check_resolved(struct grant *grant, const char *home, struct fault *fault)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].tool == TOOL_MCP &&
            private_check_server(grant, &grant->entries[i], fault) < 0)
            return -1;
    if (grant_check_default(grant, home, fault) < 0 || grant_check_bounds(grant, fault) < 0)
        return -1;
    grant_rank_jails(grant);
    return 0;
}

int grant_resolve(struct grant *grant, struct fault *fault)
{
    return grant_resolve_ahead(grant, NULL, fault);
}

int grant_resolve_ahead(struct grant *grant, struct list *missing, struct fault *fault)
{
    AUTO_FREE char *home = path_resolve(grant->site.home);
    AUTO_FREE char *state = grant->site.state ? path_resolve(grant->site.state) : NULL;
    struct resolver resolver = {grant->site.home, home, state, missing, fault};
    struct visits visits = {0};

    collect(&visits, grant);
    AUTO_FREE struct visit *items = visits.items;
    for (size_t i = 0; i < visits.count; i++)
        if (resolve_scope(&resolver, &items[i]) < 0)
            return -1;
    settle(grant);
    for (size_t i = 0; i < grant->entry_count; i++)
        if (check_server(grant, &grant->entries[i], fault) < 0)
            return -1;
    return check_resolved(grant, home, fault);
}

int grant_resolve_as_written(struct grant *grant, struct fault *fault)
{
    struct resolver resolver = {.real_state = grant->site.state, .fault = fault};
    struct visits visits = {0};

    collect(&visits, grant);
    AUTO_FREE struct visit *items = visits.items;
    for (size_t i = 0; i < visits.count; i++) {
        items[i].scope->real = xstrdup(items[i].scope->path);
        if (items[i].use != USE_GUARD && check_place(&resolver, &items[i]) < 0)
            return -1;
    }
    settle(grant);
    return check_resolved(grant, grant->site.home, fault);
}

void grant_each_own_path(const struct grant *grant, const char *prefix,
                         void (*guard)(void *context, const char *path, enum guard_kind kind,
                                       const char *rule),
                         void *context)
{
    static const char *const installed[] = {"bin/portero", "libexec/portero", "lib/portero",
                                            "share/portero"};

    if (grant->site.state)
        guard(context, grant->site.state, GUARD_DENY, "deny Portero's state folder (built-in)");
    for (size_t i = 0; i < grant->files.count; i++)
        guard(context, grant->files.items[i], GUARD_PROTECT, "protect the grant in use (built-in)");
    for (size_t i = 0; i < COUNT(installed); i++) {
        AUTO_FREE char *path = path_join(prefix, installed[i]);
        guard(context, path, GUARD_PROTECT, "protect Portero's programs (built-in)");
    }
}
