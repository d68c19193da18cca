#include "tools/changes/settle.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "proto/path.h"
#include "proto/places.h"
#include "tools/changes/backup_read.h"
#include "tools/changes/guarded.h"
#include "tools/changes/held_read.h"
#include "tools/changes/host.h"
#include "tools/changes/journal.h"
#include "tools/changes/stage_read.h"
#include "tools/changes/stand_ins.h"
#include "tools/changes/writer.h"

int lock_host(int changes, struct fault *fault)
{
    AUTO_CLOSE int fd = openat(changes, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return fail_errno(fault, "cannot lock the state folder");
    return take_fd(&fd);
}

static void keep_only(ChangeSet *list, bool (*keeps)(const Change *change))
{
    size_t kept = 0;

    for (size_t i = 0; i < list->n_changes; i++)
        if (keeps(list->changes[i]))
            list->changes[kept++] = list->changes[i];
        else
            wire_free(&list->changes[i]);
    list->n_changes = kept;
}

static bool differs(const Change *change)
{
    return !changes_same(change->before, change->after);
}

static bool still_counts(const Change *change)
{
    return change->applied || differs(change);
}

static bool is_applied(const Change *change)
{
    return change->applied;
}

/* A set that is completed late must not count a person's later edits among the run's. */
static void mark_later_edits(const struct set *set, ChangeSet *list)
{
    int64_t ended = list->n_changes ? journal_end_time(set) : 0;
    struct stat status;

    if (!ended && fstatat(set->folder, "log", &status, 0) == 0) /* the store cannot be read */
        ended = (status.st_mtim.tv_sec + 2) * INT64_C(1000000000);
    for (size_t i = 0; i < list->n_changes; i++)
        if (!TYPE_IS(list->changes[i]->after, FOLDER) &&
            host_status(list->changes[i]->path, &status) == 0)
            list->changes[i]->raced |= TIME_NS(status.st_ctim) > ended;
}

/* Git replaces its index by rename, so the descriptor still shows what the agent started from. */
static void recall_git_index(const struct set *set, ChangeSet *list, int index)
{
    AUTO_FREE char *path = path_join(set->source->cwd, ".git/index");
    Change *change = changes_find(list->changes, list->n_changes, path);
    AUTO_MESSAGE FileState *before = NULL;

    if (change && change->raced && index >= 0 &&
        changes_capture_open(set->folder, index, CHANGES_MAX_FILE, &before) == 0 &&
        TYPE_IS(before, FILE) && before->mtime_ns <= set->source->started_ns) {
        state_replace(&change->before, before);
        change->raced = false;
    }
}

/* A resumed stage still starts from what its first run saw. */
static void carry_over(const ChangeSet *earlier, ChangeSet *list)
{
    for (size_t i = 0; i < list->n_changes; i++) {
        Change *change = list->changes[i];
        const Change *old = changes_find(earlier->changes, earlier->n_changes, change->path);
        if (!old)
            continue;
        state_replace(&change->before, old->applied ? old->after : old->before);
        change->raced = old->raced;
        change->guarded = old->guarded;
        /* The stage goes on differing from a host that was edited since, so each later set must
         * know that this is no change. */
        change->applied = !differs(change);
    }
    for (size_t i = 0; i < earlier->n_earlier_runs; i++)
        *APPEND(list->earlier_runs, list->n_earlier_runs) = xstrdup(earlier->earlier_runs[i]);
    *APPEND(list->earlier_runs, list->n_earlier_runs) = xstrdup(earlier->run);
}

static int link_object(const struct set *from, const struct set *to, const FileState *state)
{
    AUTO_FREE char *name = changes_object_name(state);

    return !TYPE_IS(state, FILE) || state_obstacle(state) ||
                   linkat(from->folder, name, to->folder, name, 0) == 0 || errno == EEXIST ||
                   errno == ENOENT
               ? 0
               : -1;
}

/* What was applied of a stage before it was resumed becomes a set of that run, to be undone. */
static int set_apart_applied(struct set *set, struct fault *fault)
{
    AUTO_SET struct set apart = SET_CLOSED(set->changes);
    ChangeSource source = *set->source;

    if (set_reload(set, fault) < 0)
        return -1;
    keep_only(set->list, is_applied);
    keep_only(set->list, differs);
    if (!set->list->n_changes || strchr(set->list->run, '/'))
        return 0;
    source.run = set->list->run;
    source.stage_name = "";
    AUTO_CLOSE int folder = place_open_folder(set->changes, source.run, fault);
    AUTO_CLOSE int objects = folder < 0 ? -1 : place_open_folder(folder, "objects", fault);
    if (objects < 0)
        return -1;
    if (set_write(folder, "source", &source.base) < 0 ||
        set_write(folder, SET_FILE, &set->list->base) < 0)
        return fail_errno(fault, "cannot write in the state folder");
    if (set_open(&apart, source.run, 0, fault) < 0)
        return -1;
    for (size_t i = 0; i < set->list->n_changes; i++)
        if (link_object(set, &apart, set->list->changes[i]->before) < 0 ||
            link_object(set, &apart, set->list->changes[i]->after) < 0)
            return fail_errno(fault, "cannot write in the state folder");
    return set_tidy(&apart, fault);
}

static int read_stage(struct set *set, const struct run_end *end, ChangeSet *list,
                      struct fault *fault)
{
    if (stage_read(set->folder, set->source, set->list, list, fault) < 0 ||
        stand_ins_mark(set->folder, list, fault) < 0)
        return -1;
    changes_sort(list->changes, list->n_changes);
    for (size_t i = 0; i < list->n_changes; i++) {
        Change *change = list->changes[i];
        if (starts_with(change->after->not_kept, CHANGES_NO_ROOM))
            return fail(fault, "cannot take %s from the stage: %s; the next command tries again",
                        set_shown_path(set, change->path), change->after->not_kept);
        if (TYPE_IS(change->after, FILE))
            change->after->mode &= ~(uint32_t)(S_ISUID | S_ISGID);
    }
    recall_git_index(set, list, end ? end->git_index : -1);
    if (set->list)
        carry_over(set->list, list);
    keep_only(list, still_counts);
    return set->list ? set_apart_applied(set, fault) : 0;
}

static int read_log(const struct set *set, const struct run_end *end, ChangeSet *list,
                    struct fault *fault)
{
    if (backup_read(set->folder, set->source, 0, list, fault) < 0)
        return -1;
    changes_sort(list->changes, list->n_changes);
    for (size_t i = 0; i < list->n_changes; i++)
        list->changes[i]->applied = true;
    if (!end)
        mark_later_edits(set, list);
    return held_read(set->folder, set->source, list, fault);
}

static int complete(struct set *set, const struct run_end *end, struct fault *fault)
{
    AUTO_MESSAGE ChangeSet *list = changes_new_set();

    list->run = xstrdup(set->source->run);
    if ((set->source->staged ? read_stage(set, end, list, fault)
                             : read_log(set, end, list, fault)) < 0)
        return -1;
    if (!changes_are_sound(set->source, list->changes, list->n_changes))
        return fail(fault, "run %s has changes outside its scopes; none is taken", list->run);
    guarded_mark(set->source, list);
    if ((list->n_changes && journal_owe(set, KIND(CHANGES), 0, list->n_changes, "") < 0) ||
        ((list->n_changes || list->n_gaps) && set_write(set->folder, SET_FILE, &list->base) < 0))
        return fail_errno(fault, "cannot keep the changes of run %s in the state folder",
                          list->run);
    wire_free(&set->list);
    set->list = take_pointer(&list);
    return 0;
}

/* The layers go first, so that this also works on a full disk, or when they cannot be read. */
static int discard(struct set *set, struct fault *fault)
{
    if (!set->list)
        set->list = changes_new_set();
    size_t count = set->list->n_changes;

    keep_only(set->list, is_applied);
    while (set->list->n_gaps)
        free(set->list->gaps[--set->list->n_gaps]);
    if (*set->list->run)
        free(set->list->run);
    set->list->run = xstrdup(set->source->run);
    if (changes_remove_tree(set->folder, "layers") < 0 ||
        (!set->list->n_changes && changes_remove_tree(set->folder, "objects") < 0) ||
        journal_owe(set, KIND(DISCARD), 0, count - set->list->n_changes, "") < 0 ||
        set_write(set->folder, SET_FILE, &set->list->base) < 0 ||
        unlinkat(set->folder, DISCARD_FILE, 0) < 0)
        return fail_errno(fault, "cannot remove the stage from the state folder");
    return 0;
}

static int recover(struct set *set, struct fault *fault)
{
    if (!writer_was_interrupted(set))
        return 0;
    AUTO_CLOSE int lock = lock_host(set->changes, fault);
    return lock < 0 ? -1 : writer_recover(set, fault);
}

int settle(struct set *set, const struct run_end *end, struct fault *owed, struct fault *fault)
{
    AUTO_FREE char *marker = path_join(CHANGES_PENDING, set->id);
    bool is_complete = set->list && equal(set->list->run, set->source->run);

    if (is_complete && faccessat(set->changes, marker, F_OK, 0) < 0)
        return 0;
    if (recover(set, fault) < 0 || (set_has(set, DISCARD_FILE) ? discard(set, fault)
                                    : is_complete              ? 0
                                                               : complete(set, end, fault)) < 0)
        return -1;
    journal_flush(set, owed ? owed : &(struct fault){0});
    return set_tidy(set, fault);
}

/* A run that was killed as it began, or a set that was being removed. */
static void remove_remains(const struct set *set)
{
    AUTO_FREE char *marker = path_join(CHANGES_PENDING, set->id);

    if (changes_remove_tree(set->changes, set->id) < 0 ||
        (unlinkat(set->changes, marker, 0) < 0 && errno != ENOENT))
        complain("cannot remove " CHANGES_FOLDER "/%s from the state folder: %s", set->id,
                 strerror(errno));
}

void settle_abandoned(int changes)
{
    AUTO_LIST struct list ids = {0};

    sets_names(changes, CHANGES_PENDING, &ids);
    for (size_t i = 0; i < ids.count; i++) {
        AUTO_SET struct set set = SET_CLOSED(changes);
        struct fault fault;
        if (set_open(&set, ids.items[i], 0, &fault) == 0 && settle(&set, NULL, NULL, &fault) == 0)
            continue;
        /* Made anew, it can be locked, which keeps a run from taking the name meanwhile. */
        if (set.folder < 0 && fault.code == ENOENT && mkdirat(changes, set.id, 0700) == 0)
            set.folder = sets_lock(changes, set.id);
        if (set.folder >= 0 && !set.source && fault.code == ENOENT)
            remove_remains(&set);
        else if (set.folder >= 0)
            complain("%s", fault.text);
    }
}
