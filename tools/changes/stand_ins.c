/* A copy holds zeros for a file that the capsule could not read. The agent can move that stand-in
 * or change its mode, which would otherwise put the zeros in the place of the real file. */
#include "tools/changes/stand_ins.h"

#include <fcntl.h>

#include "broker/shared/layers.h"
#include "proto/wire.h"

static void mark(const struct note_index *unread, Change *change)
{
    FileState *after = change->after;
    AUTO_FREE char *key = note_key_of_contents(after->size, after->mtime_ns);

    if (*after->not_kept || !(note_index_find(unread, change->path) ||
                              (after->type == FILE_TYPE(FILE) && note_index_find(unread, key))))
        return;
    after->not_kept = xstrdup("the stage has only a stand-in, as the run could not read the file");
    after->mtime_ns = 0; /* or it could pass for a change of mode */
}

int stand_ins_mark(int set_folder, ChangeSet *list, struct fault *fault)
{
    AUTO_CLOSE int layers = openat(set_folder, LAYERS_FOLDER, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_MESSAGE StageLayout *layout = layers < 0 ? NULL : layers_read_layout(layers);

    if (!layout)
        return errno == ENOENT ? 0 : fail_errno(fault, "cannot read the stage's layout");
    for (size_t i = 0; i < layout->n_roots; i++) {
        AUTO_FREE char *name = xformat("%zu/" LAYER_UNREAD, i);
        struct note_index unread;
        if (!layout->roots[i]->is_copy)
            continue;
        if (note_index_load(&unread, layers, name) < 0)
            return fail_errno(fault, "cannot read the stage of %s", layout->roots[i]->path);
        for (size_t k = 0; k < list->n_changes; k++)
            mark(&unread, list->changes[k]);
        note_index_free(&unread);
    }
    return 0;
}
