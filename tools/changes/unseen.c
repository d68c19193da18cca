/* What they were is in the log. One that has changed since the run's end is a conflict. */
#include "tools/changes/unseen.h"

#include "broker/shared/layers.h"
#include "tools/changes/backup_read.h"
#include "tools/changes/guarded.h"
#include "tools/changes/host.h"
#include "tools/changes/journal.h"

static void drop_gap(ChangeSet *list, const char *path)
{
    AUTO_FREE char *start = xformat("%s" GAP_UNSEEN, path);
    size_t kept = 0;

    for (size_t i = 0; i < list->n_gaps; i++)
        if (starts_with(list->gaps[i], start))
            free(list->gaps[i]);
        else
            list->gaps[kept++] = list->gaps[i];
    list->n_gaps = kept;
}

static void add(ChangeSet *list, const Change *now, int64_t ended_ns)
{
    Change *change = changes_add(list, now->path, changes_state_copy(now->before),
                                 changes_state_copy(now->after));
    struct stat status;

    if (!change)
        return;
    change->applied = true;
    change->raced =
        now->raced || (!TYPE_IS(now->after, FOLDER) && host_status(now->path, &status) == 0 &&
                       changed_after(&status, ended_ns));
}

ssize_t unseen_recover(struct set *set, struct fault *fault)
{
    AUTO_MESSAGE ChangeSet *all = changes_new_set();
    ChangeSet *list = set->list;
    size_t known = list->n_changes, left = 0;

    if (!list->n_unseen)
        return 0;
    if (backup_read(set->folder, set->source, 1, all, fault) < 0)
        return -1;
    changes_sort(all->changes, all->n_changes);
    int64_t ended_ns = journal_end_time(set);
    for (size_t i = 0; i < list->n_unseen; i++) {
        const Change *now = changes_find(all->changes, all->n_changes, list->unseen[i]);
        if (!now) {
            list->unseen[left++] = list->unseen[i];
            continue;
        }
        if (!changes_find(list->changes, known, now->path))
            add(list, now, ended_ns);
        drop_gap(list, now->path);
        free(list->unseen[i]);
    }
    list->n_unseen = left;
    changes_sort(list->changes, list->n_changes);
    guarded_mark(set->source, list);
    return (ssize_t)(list->n_changes - known);
}
