/* A rename is a deletion and an addition. If the first cannot be taken back, the second must not
 * be. A renamed file is known by its size and time; one that was copied or packed is not, so a new
 * file that was not kept stays too, unless git ignores it. */
#include "tools/changes/only_copy.h"

#include "proto/path.h"

static int by_time_and_size(const FileState *a, const FileState *b)
{
    if (a->mtime_ns != b->mtime_ns)
        return a->mtime_ns < b->mtime_ns ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

static int compare(const void *left, const void *right)
{
    return by_time_and_size((*(Change *const *)left)->before, (*(Change *const *)right)->before);
}

static bool is_unkept_file(const FileState *state)
{
    return state->type == FILE_TYPE(FILE) && state->size && *state->not_kept;
}

struct losses {
    Change **items; /* sorted by compare() */
    size_t count;
};

static const Change *loss_like(const struct losses *losses, FileState *state)
{
    const Change *key = &(Change){.before = state};
    Change **found = state->type == FILE_TYPE(FILE)
                         ? bsearch(&key, losses->items, losses->count, sizeof(Change *), compare)
                         : NULL;
    return found ? *found : NULL;
}

/* The log's later entries show a file that was renamed and then written. */
static const Change *loss_renamed_to(const struct losses *losses, const struct backup_log *log,
                                     const Change *change)
{
    const struct backup_path *path = backup_log_find(log, change->path);
    const Change *loss = loss_like(losses, change->after);

    for (size_t i = 1; !loss && path && i < path->count; i++)
        loss = loss_like(losses, path->entries[i]->state);
    return loss;
}

void only_copies_mark(const struct backup_log *log, ChangeSet *list)
{
    struct losses losses = {0};
    const Change *removed = NULL;

    for (size_t i = 0; i < list->n_changes; i++) {
        Change *change = list->changes[i];
        if (!is_unkept_file(change->before) || !by_time_and_size(change->before, change->after))
            continue;
        *APPEND(losses.items, losses.count) = change;
        if (change->after->type != FILE_TYPE(FILE))
            removed = change;
    }
    if (!losses.count)
        return;
    qsort(losses.items, losses.count, sizeof(Change *), compare);
    for (size_t i = 0; i < list->n_changes; i++) {
        Change *change = list->changes[i];
        if (*change->before->not_kept || change->after->type != FILE_TYPE(FILE))
            continue;
        const Change *loss = loss_renamed_to(&losses, log, change);
        if (!loss && change->before->type == FILE_TYPE(ABSENT) && is_unkept_file(change->after) &&
            !equal(change->after->not_kept, NOT_KEPT_IGNORED))
            loss = removed;
        if (loss)
            change->before->not_kept =
                xformat("it may be the only copy of %s, which was not kept", path_name(loss->path));
    }
    free(losses.items);
}
