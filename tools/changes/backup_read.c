/* The log comes from a confined worker that handled an agent's names, so each path is checked to
 * lie in a scope, and is looked up without following a link. */
#include "tools/changes/backup_read.h"

#include <fcntl.h>
#include <sys/param.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/wire.h"
#include "tools/changes/backup_log.h"
#include "tools/changes/backup_scan.h"
#include "tools/changes/ignored.h"
#include "tools/changes/only_copy.h"

struct reading {
    int set_folder, root;
    uint64_t room; /* for contents */
    struct ignored ignored;
};

/* What an undo needs was kept during the run. These contents are for `diff`, and for conflicts. */
static const char *unread_because(struct reading *reading, const KeptState *first)
{
    if (first->withheld)
        return "it is hidden or private";
    if (first->state->type == FILE_TYPE(ABSENT) && ignored_by_git(&reading->ignored, first->path))
        return NOT_KEPT_IGNORED;
    return NULL;
}

static int capture_file(struct reading *reading, const KeptState *first, int parent,
                        const char *name, FileState **state)
{
    const char *reason = unread_because(reading, first);
    bool fits = reading->room && (*state)->size <= reading->room;

    if (!reason) {
        wire_free(state);
        if (changes_capture(fits ? reading->set_folder : -1, parent, name,
                            fits ? reading->room : CHANGES_MAX_FILE, state) < 0)
            return -1;
        reading->room -= fits ? MIN(reading->room, (*state)->size) : 0;
    }
    if ((reason || !fits) && !*(*state)->not_kept)
        (*state)->not_kept =
            xstrdup(reason ? reason : "it did not fit within the bound on kept contents");
    return 0;
}

/* Returns NULL with errno set. */
static FileState *capture_now(struct reading *reading, const KeptState *first, bool with_contents)
{
    const char *name;
    AUTO_CLOSE int parent = changes_open_parent(reading->root, first->path + 1, &name);
    FileState *state = NULL;

    if (parent < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP
                   ? changes_state(FILE_TYPE(ABSENT))
                   : NULL;
    if (changes_capture(-1, parent, name, 0, &state) < 0 ||
        (with_contents && state->type == FILE_TYPE(FILE) &&
         capture_file(reading, first, parent, name, &state) < 0))
        return NULL;
    return state;
}

static void add_path(struct reading *reading, const struct backup_path *path, int64_t since_ns,
                     ChangeSet *out)
{
    const KeptState *entry = backup_path_at(path, since_ns);
    FileState *after = entry ? capture_now(reading, entry, !since_ns) : NULL;

    if (entry && !after) {
        changes_gap(out, "%s" GAP_UNSEEN ": %s", entry->path, strerror(errno));
        *APPEND(out->unseen, out->n_unseen) = xstrdup(entry->path);
    }
    if (!after)
        return;
    Change *change = (since_ns ? changes_append : changes_add)(
        out, entry->path, changes_state_copy(entry->state), after);
    if (change) /* the run's own writes to a FIFO are not counted */
        change->raced = path->raced && after->type != FILE_TYPE(SPECIAL);
}

int backup_read(int set_folder, const ChangeSource *source, int64_t since_ns, ChangeSet *out,
                struct fault *fault)
{
    __attribute__((cleanup(backup_log_free))) struct backup_log log = {0};
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);

    if (root < 0 || backup_log_read(&log, set_folder, source) < 0)
        return fail_errno(fault, "cannot read what was kept of run %s", source->run);
    struct reading reading = {set_folder,
                              root,
                              log.most_bytes - MIN(log.most_bytes, log.kept_bytes),
                              {.folder = source->cwd}};

    for (size_t i = 0; i < log.gaps.count; i++)
        changes_gap(out, "%s", log.gaps.items[i]);
    for (size_t i = 0; i < log.path_count; i++)
        add_path(&reading, &log.paths[i], since_ns, out);
    ignored_free(&reading.ignored);
    only_copies_mark(&log, out);
    if (log.cut_short)
        changes_gap(out, "portero-backup ended before the run did, so later changes were not kept");
    if (!since_ns && (log.cut_short || log.unwatched))
        backup_scan(&log, source, out);
    return 0;
}
