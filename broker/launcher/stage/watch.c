/* An overlay shows a file that the host makes during the run. If its name is hidden, this adds a
 * mask for it to the plan. In a staged run only the host changes the host's folders, so looking at
 * their times is enough, and most turns read none of them. */
#include <fcntl.h>

#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The first `sorted` of the walked folders are in order, and any others are new. */
static void read_again(struct plan *plan, const char *path, size_t sorted, struct list *hidden)
{
    AUTO_CLOSE int folder = mount_locate(AT_FDCWD, path);
    AUTO_LIST struct list names = {0};
    struct stat status;

    folder_list(folder, &names); /* what cannot be listed here cannot be in the capsule either */
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = path_join(path, names.items[i]);
        const struct overmount *overmount = plan_overmount_at(plan, below);
        if ((overmount && overmount->kind > OVERMOUNT_READ_ONLY) ||
            fstatat(folder, names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            S_ISLNK(status.st_mode))
            continue;
        bool is_folder = S_ISDIR(status.st_mode);
        if (guard_entry(plan->grant, below, path_name(below), is_folder).kind == GUARD_DENY)
            list_add(hidden, below);
        else if (is_folder && guard_looks_below(plan->grant, below) &&
                 !bsearch(&below, plan->walked.items, sorted, sizeof(char *), by_text))
            list_add(&plan->walked, below);
    }
}

size_t stage_watch(struct mounts *mounts, struct plan *plan)
{
    size_t sorted = plan->walked.count;
    int64_t since = plan->walked_at;
    AUTO_LIST struct list hidden = {0};
    struct stat status;

    if (!plan->survey->stage || !sorted)
        return 0;
    mounts_enter(mounts, mounts->host);
    qsort(plan->walked.items, sorted, sizeof(char *), by_text);
    plan->walked_at = clock_file_ns() - 1;
    for (size_t i = 0; i < plan->walked.count; i++) {
        const char *path = plan->walked.items[i];
        const struct stage_root *root = stage_root_of(plan->survey->stage, path);
        if (root && !root->is_copy && lstat(path, &status) == 0 &&
            (i >= sorted || changed_after(&status, since)))
            read_again(plan, path, sorted, &hidden);
    }
    for (size_t i = 0; i < hidden.count; i++)
        plan_overmount(plan, hidden.items[i], OVERMOUNT_MASK);
    if (hidden.count)
        plan_merge_overmounts(plan);
    return plan->walked.count;
}
