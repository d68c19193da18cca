#include "broker/workers/backup/touches.h"

#include "broker/workers/backup/log.h"
#include "broker/workers/backup/scopes.h"
#include "broker/workers/backup/writers.h"
#include "proto/path.h"

#define TOUCH(name) PORTERO__TOUCH__KIND__##name

enum {
    MAX_MOVED_VERSIONS = 100 /* of the paths in a moving folder that were kept before */
};

/* fs.write makes the folders on the way to a new file. */
static void keep_missing_parents(const Portero__Touch *touch)
{
    AUTO_FREE char *folder = path_parent(touch->path);

    while (scopes_find(folder) && !scopes_stat(folder, &(struct stat){0}) && errno == ENOENT) {
        log_absent(folder, touch->time_ns);
        *strrchr(folder, '/') = '\0';
    }
}

static void keep_other_names(const Portero__Touch *touch, const struct logged *logged)
{
    AUTO_LIST struct list names = {0};
    struct stat status;

    if (!scopes_stat(touch->path, &status) || !S_ISREG(status.st_mode) || status.st_nlink < 2)
        return;
    scopes_find_names(&status, &names);
    for (size_t i = 0; i < names.count; i++)
        if (!equal(names.items[i], touch->path))
            log_keep(names.items[i], touch->time_ns);
    if (!logged->was_absent && !logged->expected && names.count && names.count < status.st_nlink)
        log_gap("%s has a hard link outside the writable folders, which undo leaves as it is",
                touch->path);
}

/* Each path below `from` goes, and one comes below `to`. A file that is open meanwhile is closed
 * under its new name, which so expects one event. */
static void keep_moved(const char *from, const char *to, int64_t time_ns)
{
    AUTO_LIST struct list paths = {0}, unlisted = {0};
    size_t versions = 0;

    scopes_list(from, &paths, &unlisted);
    if (paths.count)
        writers_forget_below(from);
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        AUTO_FREE char *moved = path_join(to, path_below(path, from));
        bool is_skipped = log_find(path) && versions++ >= MAX_MOVED_VERSIONS;
        struct logged *target = log_keep(moved, time_ns);

        (is_skipped ? log_missed : log_keep)(path, time_ns);
        if (target)
            target->expected++;
    }
    for (size_t i = 0; i < unlisted.count; i++)
        if (log_find(unlisted.items[i]))
            log_gap("%s could not be listed before it was moved", unlisted.items[i]);
}

static void handle_move(const Portero__Touch *from, const Portero__Touch *to)
{
    struct logged *source = log_find(from->path), *target = log_find(to->path);

    if (!source || !target)
        return;
    /* Beyond the move itself, the source expects the close of each descriptor that is still open.
     */
    if (source->expected > source->seen + 1)
        target->expected += source->expected - source->seen - 1;
    if (to->kind == TOUCH(EXCHANGE)) {
        source->expected = source->expected + 1 + target->expected;
        target->expected++;
    }
    if (from->waits && !path_below(to->path, from->path))
        keep_moved(from->path, to->path, to->time_ns);
    if (to->waits && to->kind == TOUCH(EXCHANGE))
        keep_moved(to->path, from->path, to->time_ns);
}

static void handle(const Portero__Touch *touch)
{
    if (touch->waits) {
        writers_watch_around(touch->path);
        writers_count();
        keep_missing_parents(touch);
    }
    struct logged *logged = (touch->waits    ? log_keep
                             : touch->absent ? log_absent
                                             : log_missed)(touch->path, touch->time_ns);

    if (!logged)
        return;
    if (touch->waits && (touch->kind == TOUCH(OPEN) || touch->kind == TOUCH(ALTER)))
        keep_other_names(touch, logged);
    logged->expected += touch->kind == TOUCH(OPEN) || touch->kind >= TOUCH(REMOVE);
}

void touches_handle(const Portero__Touches *batch)
{
    for (size_t i = 0; i < batch->n_touches; i++) {
        const Portero__Touch *touch = batch->touches[i];
        handle(touch);
        if (i && batch->touches[i - 1]->kind == TOUCH(MOVE_FROM) && touch->kind >= TOUCH(MOVE_TO))
            handle_move(batch->touches[i - 1], touch);
    }
    writers_count();
    log_flush();
}
