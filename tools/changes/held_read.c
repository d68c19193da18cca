#include "tools/changes/held_read.h"

#include <fcntl.h>
#include <git2.h>
#include <stdio.h>

#include "broker/shared/layers.h"
#include "proto/path.h"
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

/* A new name that the capsule could not see was never removed when git left its branch again. */
static bool is_left_over(const Change *change, const StageLayout *layout)
{
    AUTO_FREE char *folder = NULL;
    git_repository *repository = NULL;
    git_index *index = NULL;
    bool left_over = false;

    for (size_t i = 0; i < layout->n_roots; i++) {
        const char *root = layout->roots[i]->path;
        if (*root && path_below(change->path, root) && host_status(root, &(struct stat){0}) < 0)
            folder = folder ? folder : path_parent(root);
    }
    if (!folder || git_libgit2_init() <= 0)
        return false;
    if (git_repository_open_ext(&repository, folder, 0, NULL) == 0 &&
        git_repository_index(&index, repository) == 0) {
        const char *top = git_repository_workdir(repository);
        left_over = top && starts_with(change->path, top) &&
                    git_index_find_prefix(NULL, index, change->path + strlen(top)) < 0;
    }
    git_index_free(index);
    git_repository_free(repository);
    git_libgit2_shutdown();
    return left_over;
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
        if (TYPE_IS(change->before, ABSENT) && is_left_over(change, layout))
            continue;
        Change *kept = changes_find(list->changes, direct, change->path);
        if (kept) {
            changes_gap(list, "%.1000s cannot be taken back to the start of the run", kept->path);
            state_replace(&kept->before, change->before);
            state_replace(&kept->after, change->after);
        } else {
            kept = changes_append(list, change->path, changes_state_copy(change->before),
                                  changes_state_copy(change->after));
            kept->raced = !TYPE_IS(kept->before, FOLDER) && host_status(kept->path, &status) == 0 &&
                          status.st_ctim.tv_sec * INT64_C(1000000000) + status.st_ctim.tv_nsec >
                              source->started_ns;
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
