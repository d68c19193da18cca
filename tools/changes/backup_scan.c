#include "tools/changes/backup_scan.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>

#include "broker/compile/decode.h"
#include "broker/launcher/grant/build.h"
#include "broker/policy/guard.h"
#include "proto/path.h"

enum {
    CLOCK_LAG_NS = 10 * 1000 * 1000, /* of the clock that stamps files */
    MAX_NAMED_FOLDERS = 5,
};

struct scan {
    const struct backup_log *log;
    const struct grant *grant; /* may be NULL */
    const char *cause;
    int64_t since_ns;
    size_t folders;
    ChangeSet *out;
};

static void add_file(const struct scan *scan, const char *path)
{
    FileState *before, *after;

    if (backup_log_find(scan->log, path) || changes_capture(-1, AT_FDCWD, path, 0, &after) < 0)
        return;
    if (after->type == FILE_TYPE(FILE))
        after->not_kept = xstrdup(scan->cause);
    before = changes_state(FILE_TYPE(UNKNOWN));
    before->not_kept = xstrdup(scan->cause);
    changes_append(scan->out, path, before, after);
}

static void visit(struct scan *scan, FTS *walk, FTSENT *entry)
{
    const struct stat *status = entry->fts_statp;
    bool is_folder = S_ISDIR(status->st_mode);

    if (scan->grant &&
        guard_entry(scan->grant, entry->fts_path, path_name(entry->fts_path), is_folder).kind ==
            GUARD_DENY) {
        fts_set(walk, entry, FTS_SKIP);
        return;
    }
    if (TIME_NS(status->st_ctim) < scan->since_ns)
        return;
    if (!is_folder)
        add_file(scan, entry->fts_path);
    else if (scan->folders++ < MAX_NAMED_FOLDERS)
        changes_gap(scan->out,
                    "%s, so anything removed from %s is not listed and cannot be restored",
                    scan->cause, entry->fts_path);
}

static bool is_nested(const ChangeSource *source, size_t index)
{
    for (size_t i = 0; i < source->n_scopes; i++)
        if (i != index && path_below(source->scopes[index], source->scopes[i]))
            return true;
    return false;
}

static void scan_scope(struct scan *scan, char *scope)
{
    FTS *walk = fts_open((char *[]){scope, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);

    if (!walk) {
        changes_gap(scan->out, "%s, and %s cannot be searched for changes", scan->cause, scope);
        return;
    }
    for (FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info != FTS_DP && entry->fts_info != FTS_NS && entry->fts_info != FTS_ERR)
            visit(scan, walk, entry);
    fts_close(walk);
}

void backup_scan(const struct backup_log *log, const ChangeSource *source, ChangeSet *out)
{
    struct grant *grant = NULL;
    bool decoded = grant_decode(&grant, source->grant, &(struct fault){0}) == 0;
    struct scan scan = {
        .log = log,
        .grant = decoded ? grant : NULL,
        .cause = log->unwatched ? "the witness was off" : "portero-backup had ended",
        .since_ns =
            log->unwatched || !log->last_ns ? source->started_ns : log->last_ns - CLOCK_LAG_NS,
        .out = out,
    };

    for (size_t i = 0; i < source->n_scopes; i++)
        if (!is_nested(source, i))
            scan_scope(&scan, source->scopes[i]);
    if (scan.folders > MAX_NAMED_FOLDERS)
        changes_gap(out, "the same holds for %zu more folders", scan.folders - MAX_NAMED_FOLDERS);
    grant_free(grant);
}
