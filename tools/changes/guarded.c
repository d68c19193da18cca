/* Beyond the grant's own rules, this knows the ways around them that only a stage could take: a
 * link in the place of a folder that holds guarded names, and a repository of the agent's making.
 */
#include "tools/changes/guarded.h"

#include <ctype.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "broker/compile/decode.h"
#include "broker/launcher/grant/build.h"
#include "broker/policy/guard.h"
#include "proto/path.h"
#include "tools/changes/host.h"

const char *path_in_git(const char *path)
{
    for (const char *at = path; (at = strcasestr(at, "/.git"));) {
        at += strlen("/.git");
        if (!*at || *at == '/')
            return at;
    }
    return NULL;
}

/* The names in a git folder that hold commands, or lead git to others that do. */
static bool runs_code(const char *name)
{
    static const char *const names[] = {"hooks",     "config", "config.worktree",
                                        "commondir", "gitdir", "git-rebase-todo"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool is_git_internal(const Change *change)
{
    const char *inside = path_in_git(change->path);
    AUTO_FREE char *copy = xstrdup(inside ? inside : "");
    char *rest = copy + (*copy == '/');

    if (!inside)
        return false;
    if (TYPE_IS(change->after, LINK))
        return true;
    if (strcasecmp(path_name(change->path), ".git") == 0) /* as a file, it names the git folder */
        return TYPE_IS(change->after, FILE);
    /* A branch may have any name. */
    if (!path_in_git(inside) && (starts_with(rest, "refs/") || starts_with(rest, "logs/")))
        return false;
    for (const char *name; (name = strsep(&rest, "/"));)
        if (runs_code(name))
            return true;
    return false;
}

static bool will_exist(const ChangeSet *list, const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    const Change *change = changes_find(list->changes, list->n_changes, path);

    return (change && !TYPE_IS(change->after, ABSENT)) || host_status(path, &(struct stat){0}) == 0;
}

/* Git takes any folder with a HEAD for a repository, whatever the folder is called. */
static bool is_in_bare_repository(const ChangeSet *list, const char *path)
{
    AUTO_FREE char *way = xstrdup(path);

    for (char *slash; (slash = strrchr(way, '/')) && slash != way;) {
        *slash = '\0';
        if (runs_code(slash + 1) && will_exist(list, way, "HEAD") &&
            (will_exist(list, way, "refs") || will_exist(list, way, "commondir")))
            return true;
    }
    return false;
}

/* The rest of such a repository may come from another stage, before this one or after it. */
static bool may_make_repository(const Change *change)
{
    return strcasecmp(path_name(change->path), "HEAD") == 0 && !path_in_git(change->path) &&
           !TYPE_IS(change->after, ABSENT) && !TYPE_IS(change->after, FOLDER);
}

/* A path cannot be applied without the folder that comes with it. */
static bool needs_guarded_folder(const ChangeSet *list, const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    const Change *parent = changes_find(list->changes, list->n_changes, folder);

    return parent && parent->guarded && !TYPE_IS(parent->before, FOLDER);
}

/* Whether `path` is one of the folders that the rule spells out on the way to what it guards. */
static bool is_on_the_way(const struct guard_rule *rule, const char *path)
{
    const char *glob = rule->glob + (starts_with(rule->glob, "**/") ? 3 : 0);
    bool anchored = rule->root && glob == rule->glob;
    const char *below = rule->root ? path_below(path, rule->root) : path;

    if (rule->root && path_below(rule->root, path))
        return true;
    for (const char *slash = glob; below && (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *way = xstrndup(glob, (size_t)(slash - glob));
        for (const char *tail = below; tail; tail = anchored ? NULL : strchr(tail, '/')) {
            tail += *tail == '/';
            if (fnmatch(way, tail, FNM_PATHNAME) == 0)
                return true;
        }
    }
    return false;
}

static bool grant_guards(const struct grant *grant, const Change *change)
{
    const char *path = change->path;

    if ((!TYPE_IS(change->before, ABSENT) &&
         guard_path(grant, path, TYPE_IS(change->before, FOLDER)).kind) ||
        (!TYPE_IS(change->after, ABSENT) &&
         guard_path(grant, path, TYPE_IS(change->after, FOLDER)).kind))
        return true;
    if (!TYPE_IS(change->after, LINK) || guard_in_bulk_folder(grant, path))
        return false;
    for (size_t i = 0; i < grant->guards->count; i++)
        if (!grant->guards->rules[i].negated && is_on_the_way(&grant->guards->rules[i], path))
            return true;
    return guard_path(grant, path, true).kind != GUARD_NONE;
}

/* The host's file system may fold case, where a stage's does not. */
static bool grant_guards_folded(const struct grant *grant, const Change *change)
{
    AUTO_FREE char *path = xstrdup(change->path);
    Change folded = *change;
    const char *below = path_below(path, grant->site.cwd);

    for (char *at = path + (below ? below - path : 0); *at; at++)
        *at = (char)tolower((unsigned char)*at);
    folded.path = path;
    return grant_guards(grant, &folded);
}

void guarded_mark(const ChangeSource *source, ChangeSet *list)
{
    struct grant *grant = NULL;
    struct fault fault;
    bool known = list->n_changes && grant_decode(&grant, source->grant, &fault) == 0;

    if (list->n_changes && !known && source->staged)
        changes_gap(list, "every path counts as guarded, as the run's grant cannot be read: %s",
                    fault.text);
    for (size_t i = 0; i < list->n_changes; i++) {
        Change *change = list->changes[i];
        change->guarded |= (known ? grant_guards(grant, change) : source->staged) ||
                           is_git_internal(change) || is_in_bare_repository(list, change->path) ||
                           (source->staged && known && grant_guards_folded(grant, change)) ||
                           (source->staged && may_make_repository(change)) ||
                           needs_guarded_folder(list, change->path);
    }
    if (grant)
        grant_free(grant);
}
