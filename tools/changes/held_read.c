#include "tools/changes/held_read.h"

#include <fcntl.h>
#include <stdio.h>

#include "broker/shared/layers.h"
#include "tools/changes/host.h"
#include "tools/changes/set.h"
#include "tools/changes/stage_read.h"

/* A removed folder stays in the capsule's sight, and may have been written to since. */
static int recall_written(int layers, const StageLayout *layout)
{
    for (size_t i = 0; i < layout->n_roots; i++) {
        AUTO_FREE char *removed = xformat("%zu/" LAYER_REMOVED, i),
                       *copy = xformat("%zu/" LAYER_COPY, i);
        if (unlinkat(layers, removed, AT_REMOVEDIR) < 0 && errno == ENOTEMPTY &&
            renameat(layers, removed, layers, copy) < 0)
            return -1;
    }
    return 0;
}

int held_read(int set_folder, const ChangeSource *source, ChangeSet *list, struct fault *fault)
{
    AUTO_MESSAGE ChangeSet *held = changes_new_set();
    AUTO_CLOSE int layers = openat(set_folder, LAYERS_FOLDER, O_PATH | O_CLOEXEC);
    AUTO_MESSAGE StageLayout *layout = layers < 0 ? NULL : layers_read_layout(layers);
    size_t direct = list->n_changes;
    struct stat status;

    if (!layout)
        return errno == ENOENT ? 0
                               : fail_errno(fault, "cannot read git's changes to protected paths");
    if (recall_written(layers, layout) < 0)
        return fail_errno(fault, "cannot write in the state folder");
    if (stage_read(set_folder, source, NULL, held, fault) < 0)
        return -1;
    for (size_t i = 0; i < held->n_changes; i++) {
        Change *change = held->changes[i];
        Change *kept = changes_find(list->changes, direct, change->path);
        if (kept) {
            changes_gap(list, "%.1000s cannot be taken back to the start of the run", kept->path);
            state_replace(&kept->before, change->before);
            state_replace(&kept->after, change->after);
        } else {
            kept = changes_append(list, change->path, changes_state_copy(change->before),
                                  changes_state_copy(change->after));
            kept->raced = !TYPE_IS(kept->before, FOLDER) && host_status(kept->path, &status) == 0 &&
                          TIME_NS(status.st_ctim) > source->started_ns;
        }
        if (TYPE_IS(kept->after, FILE))
            kept->after->mode &= ~(uint32_t)(S_ISUID | S_ISGID);
        kept->held = true;
        kept->applied = false;
    }
    for (size_t i = 0; i < held->n_gaps; i++)
        changes_gap(list, "%s", held->gaps[i]);
    changes_sort(list->changes, list->n_changes);
    return 0;
}
