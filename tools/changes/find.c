#include "tools/changes/find.h"

#include <fcntl.h>

#include "broker/query/live.h"
#include "broker/query/runs.h"
#include "proto/path.h"
#include "tools/changes/journal.h"

enum {
    PATIENCE_MS = 30 * 1000 /* for another command, or for a killed run's launcher to leave */
};

static bool has_entry(int changes, const char *id)
{
    return *id && !strchr(id, '/') && *id != '.' && !equal(id, CHANGES_PENDING) &&
           faccessat(changes, id, F_OK, 0) == 0;
}

static ChangeSource *read_source(int changes, const char *id)
{
    AUTO_FREE char *name = path_join(id, "source");
    return sets_read(changes, name, &portero__change_source__descriptor);
}

/* The id of the set that holds a run's changes, or NULL. */
static char *set_of_run(int changes, const char *run)
{
    AUTO_LIST struct list ids = {0};

    if (has_entry(changes, run))
        return xstrdup(run);
    sets_names(changes, ".", &ids);
    for (size_t i = 0; i < ids.count; i++) {
        if (!starts_with(ids.items[i], CHANGES_STAGE_PREFIX))
            continue;
        AUTO_FREE char *name = path_join(ids.items[i], SET_HEAD_FILE);
        AUTO_MESSAGE ChangeSource *source = read_source(changes, ids.items[i]);
        AUTO_MESSAGE Portero__ChangeHead *head =
            sets_read(changes, name, &portero__change_head__descriptor);
        if ((source && equal(source->run, run)) ||
            (head && list_has(&(struct list){head->earlier_runs, head->n_earlier_runs}, run)))
            return xstrdup(ids.items[i]);
    }
    return NULL;
}

/* A set outlives its run's records, and may be of the other store. */
static char *run_of_some_set(int changes, const char *name)
{
    AUTO_HEADS struct set_heads heads = {0};
    const char *found = NULL;

    set_heads_read(changes, &heads);
    for (size_t i = 0; name && *name && i < heads.count; i++)
        if (starts_with(heads.items[i].head->run, name)) {
            if (found)
                return NULL;
            found = heads.items[i].head->run;
        }
    /* A stage that was applied has given up its name, but is still known by it. */
    for (size_t i = heads.count; !found && name && *name && i-- > 0;)
        if (equal(heads.items[i].head->stage_name, name))
            found = heads.items[i].head->run;
    return found ? xstrdup(found) : NULL;
}

static char *resolve_run(int changes, const char *name, bool system, struct fault *fault)
{
    AUTO_FREE char *stage = xformat(CHANGES_STAGE_PREFIX "%s", name ? name : "");
    AUTO_MESSAGE ChangeSource *source =
        name && has_entry(changes, stage) ? read_source(changes, stage) : NULL;

    if (source)
        return xstrdup(source->run);
    AUTO_READER struct reader *reader = journal_reader(system, fault);
    char *run = reader ? runs_resolve(reader, name, fault) : NULL;
    return run ? run : run_of_some_set(changes, name);
}

static bool is_live(const char *run, bool system)
{
    AUTO_READER struct reader *reader = journal_reader(system, &(struct fault){0});
    AUTO_LIST struct list live = {0};

    if (reader)
        operator_live_runs(reader_path(reader), &live);
    return list_has(&live, run);
}

int find_set(struct set *set, const char *name, bool system, char **run, struct fault *fault)
{
    if (!(*run = resolve_run(set->changes, name, system, fault)))
        return -1;
    AUTO_FREE char *id = set_of_run(set->changes, *run);

    if (id && set_open(set, id, 0, fault) == 0)
        return 0;
    if (id && fault->code != EWOULDBLOCK)
        return -1;
    if (is_live(*run, system))
        return fail(fault, "run %.8s is still going; its changes are known once it has ended",
                    *run);
    set_close(set);
    if (!id || set_open(set, id, PATIENCE_MS, fault) == 0)
        return 0;
    if (fault->code != ENOENT)
        return -1;
    set_close(set); /* whoever held it found it empty, or renamed it */
    return has_entry(set->changes, *run) ? set_open(set, *run, PATIENCE_MS, fault) : 0;
}

static bool touches(const struct set *set, const char *path)
{
    for (size_t i = 0; i < set->list->n_changes; i++)
        if (path_below(set->list->changes[i]->path, path))
            return true;
    return false;
}

int find_paths(const struct set *set, char *const *typed, size_t count, struct list *paths,
               struct fault *fault)
{
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    const char *here = cwd ? cwd : set->source->cwd;

    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *near = path_clean(path_absolute(typed[i], here, NULL));
        AUTO_FREE char *far = path_clean(path_absolute(typed[i], set->source->cwd, NULL));
        /* Within a scope the working directory alone counts, or "." could mean all of it. */
        const char *path = touches(set, near) || source_covers(set->source, here) ? near : far;
        if (!*typed[i] || !touches(set, path))
            return fail(fault, "run %.8s has no change at \"%s\"; `portero changes` lists them",
                        set->source->run, typed[i]);
        list_add(paths, path);
    }
    return 0;
}
