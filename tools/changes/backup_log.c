#include "tools/changes/backup_log.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/param.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/wire.h"

#define NOTE(name) PORTERO__KEPT_STATE__NOTE__##name
#define MAX_LOG (2048 * MIB)

struct numbered {
    KeptState *entry;
    size_t position;
};

static int by_path_and_position(const void *left, const void *right)
{
    const struct numbered *a = left, *b = right;
    int order = strcmp(a->entry->path, b->entry->path);

    return order ? order : a->position < b->position ? -1 : 1;
}

static bool is_in_scope(const ChangeSource *source, const char *path)
{
    AUTO_FREE char *clean = *path == '/' ? path_clean(xstrdup(path)) : NULL;

    for (size_t i = 0; clean && equal(clean, path) && i < source->n_scopes; i++)
        if (path_below(path, source->scopes[i]))
            return true;
    return false;
}

/* Returns false if the entry is about a path. */
static bool take_note(struct backup_log *log, const KeptState *entry)
{
    if (entry->note == NOTE(GAP))
        list_add(&log->gaps, entry->text);
    else if (entry->note == NOTE(WATCHING) || entry->note == NOTE(COMPLETE))
        log->cut_short = entry->note == NOTE(WATCHING);
    else if (entry->note == NOTE(UNWATCHED))
        log->unwatched = true;
    else
        return false;
    log->most_bytes = MAX(log->most_bytes, entry->most_bytes);
    return true;
}

static void add_entry(struct backup_log *log, KeptState *entry)
{
    struct backup_path *last = log->path_count ? &log->paths[log->path_count - 1] : NULL;

    if (last && !equal(last->path, entry->path))
        last = NULL;
    if (entry->note == NOTE(RACED)) {
        if (last)
            last->raced = true;
        wire_free(&entry);
        return;
    }
    if (!last)
        (last = APPEND(log->paths, log->path_count))->path = entry->path;
    *APPEND(last->entries, last->count) = entry;
    log->last_ns = MAX(log->last_ns, entry->time_ns);
    log->kept_bytes += *entry->state->not_kept ? 0 : entry->state->size;
}

static void parse(struct backup_log *log, const uint8_t *at, size_t left,
                  const ChangeSource *source)
{
    AUTO_FREE struct numbered *entries = NULL;
    size_t count = 0, flawed = 0;
    uint32_t length;

    for (; left >= sizeof(length); at += length, left -= length) {
        memcpy(&length, at, sizeof(length));
        at += sizeof(length);
        left -= sizeof(length);
        if ((length = ntohl(length)) > left)
            break;
        AUTO_MESSAGE KeptState *entry = portero__kept_state__unpack(NULL, length, at);
        if (entry && take_note(log, entry))
            continue;
        if (!entry || !is_in_scope(source, entry->path) ||
            !(entry->state || entry->note == NOTE(RACED))) {
            flawed++;
            continue;
        }
        size_t position = count;
        *APPEND(entries, count) = (struct numbered){take_pointer(&entry), position};
    }
    if (flawed)
        list_add(&log->gaps, "the log of changes is damaged, so some may be missing");
    if (count)
        qsort(entries, count, sizeof(*entries), by_path_and_position);
    for (size_t i = 0; i < count; i++)
        add_entry(log, entries[i].entry);
}

int backup_log_read(struct backup_log *log, int set_folder, const ChangeSource *source)
{
    AUTO_BUF struct buf bytes = BUF(MAX_LOG);
    AUTO_CLOSE int file = openat(set_folder, "log", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    if (file < 0 ? errno != ENOENT : read_all(file, &bytes) < 0)
        return -1;
    log->cut_short = !bytes.length;
    parse(log, bytes.data, bytes.length, source);
    return 0;
}

void backup_log_free(struct backup_log *log)
{
    for (size_t i = 0; i < log->path_count; i++) {
        for (size_t k = 0; k < log->paths[i].count; k++)
            wire_free(&log->paths[i].entries[k]);
        free(log->paths[i].entries);
    }
    free(log->paths);
    list_free(&log->gaps);
}

static int against_path(const void *path, const void *logged)
{
    return strcmp(path, ((const struct backup_path *)logged)->path);
}

const struct backup_path *backup_log_find(const struct backup_log *log, const char *path)
{
    return log->path_count
               ? bsearch(path, log->paths, log->path_count, sizeof(*log->paths), against_path)
               : NULL;
}

const KeptState *backup_path_at(const struct backup_path *path, int64_t time_ns)
{
    const KeptState *first = NULL;

    if (path->entries[0]->time_ns >= time_ns) /* even if the clock was set back since */
        return path->entries[0];
    for (size_t i = 1; i < path->count; i++)
        if (path->entries[i]->time_ns >= time_ns &&
            (!first || path->entries[i]->time_ns < first->time_ns))
            first = path->entries[i];
    return first;
}
