/* The walk over a scope sees the host. A run that resumes a stage, and a jail that starts in one,
 * must also mask what has a guarded name in the stage alone. This walks the layers for that. */
#include <fcntl.h>
#include <limits.h>

#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

enum {
    MAX_DEPTH = 256
};

static void add(struct plan *plan, const char *path, enum overmount_kind kind)
{
    if (plan_point_of(plan, path))
        plan_overmount(plan, path, kind);
}

/* As in the walk, what cannot be read is masked. */
void survey_folder(struct plan *plan, const char *path, int parent, const char *name, int depth)
{
    AUTO_CLOSE int folder = mount_locate(parent, name);
    AUTO_LIST struct list names = {0};
    struct stat status;

    if (!guard_looks_below(plan->grant, path))
        return;
    if (folder < 0 || depth > MAX_DEPTH || strlen(path) + NAME_MAX + 2 > PATH_MAX ||
        folder_list(folder, &names) < 0) {
        if (errno != ENOTDIR || depth)
            add(plan, path, OVERMOUNT_MASK);
        return;
    }
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = path_join(path, names.items[i]);
        if (fstatat(folder, names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            S_ISCHR(status.st_mode))
            continue; /* gone, or a whiteout */
        bool is_folder = S_ISDIR(status.st_mode);
        enum guard_kind kind = guard_entry(plan->grant, below, path_name(below), is_folder).kind;
        if (kind != GUARD_NONE)
            add(plan, below,
                kind == GUARD_DENY && !S_ISLNK(status.st_mode) ? OVERMOUNT_MASK
                                                               : OVERMOUNT_READ_ONLY);
        if (is_folder && kind != GUARD_DENY)
            survey_folder(plan, below, folder, names.items[i], depth + 1);
    }
}

void stage_survey(struct plan *plan)
{
    const struct stage *stage = plan->survey->stage;

    for (size_t i = 0; stage && i < stage->root_count; i++) {
        const struct stage_root *root = &stage->roots[i];
        if (root->tree >= 0)
            survey_folder(plan, root->path, root->layer, root->is_copy ? LAYER_COPY : LAYER_UPPER,
                          0);
    }
}
