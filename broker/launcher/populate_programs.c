/* Puts what programs.h found into a sandbox. A kept home is the agent's, so no link in it is
 * followed, and nothing in it is replaced that Portero did not put there. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "proto/path.h"
#include "proto/places.h"

#define COPIES CAPSULE_FOLDER "/copies"

/* Portero's copies and links have these times until the capsule reads or changes them. */
static const struct timespec untouched[2] = {{.tv_sec = 1}, {.tv_sec = 1}};

static bool is_porteros(const struct stat *status)
{
    bool is_mount_point = status->st_mode == S_IFREG && !status->st_size;
    return is_mount_point || status->st_mtime == untouched[1].tv_sec;
}

static bool in_kept_home(const struct launcher_state *state, const struct sandbox *sandbox,
                         const char *path)
{
    return sandbox->keeps_home && path_below(path, state->user.home);
}

/* Removes what an earlier run left in a kept home, unless it is the mount point that is wanted:
 * another run may have a mount on that. */
static void remove_earlier(const struct sandbox *sandbox, const struct program_path *item)
{
    AUTO_FREE char *parent = path_parent(item->path);
    AUTO_CLOSE int folder = mount_locate(sandbox->root, parent + 1);
    const char *name = path_name(item->path);
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && is_porteros(&status) &&
        !(item->kind == PROGRAM_TREE && S_ISREG(status.st_mode)))
        unlinkat(folder, name, 0);
}

static void watch_for_reading(struct launcher_state *state, const struct sandbox *sandbox,
                              int *file, const char *note)
{
    if (note && sandbox->is_agents)
        *APPEND(state->copies, state->copy_count) = (struct noted_copy){take_fd(file), note};
}

/* Makes a link or a file at `path`, unless something is there. */
static int make(struct launcher_state *state, const struct sandbox *sandbox, const char *path,
                const struct program_path *item)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_CLOSE int folder = populate_folder(state, sandbox, parent, false);
    AUTO_CLOSE int file = -1;
    const char *name = path_name(path);

    identity_create_as_capsule(&state->mounts, true);
    bool made =
        folder >= 0 &&
        (item->kind == PROGRAM_LINK
             ? symlinkat(item->text, folder, name) == 0
             : (file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)) >= 0 &&
                   write_all(file, item->text, strlen(item->text)) == 0) &&
        utimensat(folder, name, untouched, AT_SYMLINK_NOFOLLOW) == 0;
    int cause = errno;
    identity_create_as_capsule(&state->mounts, false);
    /* A file that is open for writing would keep the root from becoming read-only. */
    close_fd(&file);
    if (made && item->note && (file = mount_locate(folder, name)) >= 0)
        watch_for_reading(state, sandbox, &file, item->note);
    errno = made ? 0 : cause;
    return made ? 0 : -1;
}

static int show(struct launcher_state *state, const struct sandbox *sandbox, const char *path,
                struct fault *fault)
{
    AUTO_CLOSE int tree =
        mounts_clone_host(&state->mounts, path, true, !path_below(path, "/sys"), fault);

    /* What has gone since, or cannot be cloned, is left out, which only shows less. */
    if (tree < 0 || populate_attach(state, sandbox, tree, path, fault) == 0)
        return 0;
    /* An agent may have put something of its own there, but no jail may run that instead. */
    return sandbox->is_agents && in_kept_home(state, sandbox, path) ? 0 : -1;
}

/* Whether the path lies on a mount of the host's, where nothing can be made. */
static bool is_hosts(const struct sandbox *sandbox, const char *path)
{
    return place_is_system(path) || programs_show(&sandbox->layout->programs, path) ||
           populate_covers(sandbox, path);
}

/* The folders above a scope are made first, so that they are sealed even if a program needs them.
 */
static void make_folders_above_scopes(struct launcher_state *state, const struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->layout->plan;

    for (size_t i = 0; i < plan->point_count; i++) {
        AUTO_FREE char *parent = path_parent(plan->points[i].path);
        if (plan->points[i].is_runtime || !populate_covers(sandbox, plan->points[i].path) ||
            populate_covers(sandbox, parent))
            continue;
        AUTO_CLOSE UNUSED int folder = populate_folder(state, sandbox, parent, true);
    }
}

int populate_programs(struct launcher_state *state, const struct sandbox *sandbox,
                      struct fault *fault)
{
    const struct programs *programs = &sandbox->layout->programs;

    make_folders_above_scopes(state, sandbox);
    for (const struct program_path *item = programs->paths;
         item < programs->paths + programs->path_count; item++) {
        if (item->kind > PROGRAM_FILE || path_below(item->path, "/etc") ||
            (item->kind == PROGRAM_TREE ? populate_covers(sandbox, item->path)
                                        : is_hosts(sandbox, item->path)))
            continue;
        bool is_kept = in_kept_home(state, sandbox, item->path);
        if (is_kept)
            remove_earlier(sandbox, item);
        if (item->kind == PROGRAM_TREE && show(state, sandbox, item->path, fault) < 0)
            return -1;
        if ((item->kind == PROGRAM_LINK || item->kind == PROGRAM_FILE) &&
            make(state, sandbox, item->path, item) < 0 && errno != EEXIST && errno != ELOOP &&
            errno != ENOTDIR && !(is_kept && errno != ENOSPC && errno != EDQUOT))
            return fail_errno(fault, "cannot make %s in the capsule", item->path);
    }
    return 0;
}

static int replace(struct launcher_state *state, const struct sandbox *sandbox,
                   const struct program_path *item, struct fault *fault)
{
    AUTO_CLOSE int at = mount_locate(sandbox->root, item->path + 1);
    AUTO_FREE char *copy = xformat(COPIES "/%td", item - sandbox->layout->programs.paths);
    struct stat status;

    if (at < 0 || fstat(at, &status) < 0 || S_ISLNK(status.st_mode) ||
        S_ISDIR(status.st_mode) != (item->kind == PROGRAM_MASK))
        return 0;
    if (item->kind == PROGRAM_FILE && make(state, sandbox, copy, item) < 0)
        return fail_errno(fault, "cannot make the capsule's copy of %s", item->path);
    AUTO_CLOSE int source =
        mount_locate(sandbox->root, (item->kind == PROGRAM_FILE ? copy : item->text) + 1);
    if (source < 0 && item->kind == PROGRAM_REPLACE)
        return 0;
    mounts_enter(&state->mounts, sandbox->namespace);
    /* A read-only mount would not record that a copy was read. */
    AUTO_CLOSE int tree = item->kind == PROGRAM_MASK ? mounts_mask(&state->mounts, at, false)
                                                     : mount_clone(source, !item->note);
    return populate_attach(state, sandbox, tree, item->path, fault);
}

int populate_replacements(struct launcher_state *state, const struct sandbox *sandbox,
                          struct fault *fault)
{
    const struct programs *programs = &sandbox->layout->programs;

    for (const struct program_path *item = programs->paths;
         item < programs->paths + programs->path_count; item++) {
        bool is_wanted = item->kind == PROGRAM_FILE
                             ? !populate_covers(sandbox, item->path) &&
                                   (path_below(item->path, "/etc") ? item->note != NULL
                                                                   : is_hosts(sandbox, item->path))
                             : item->kind > PROGRAM_FILE && is_hosts(sandbox, item->path);
        if (is_wanted && replace(state, sandbox, item, fault) < 0)
            return -1;
    }
    return 0;
}

void programs_add_notes(const struct launcher_state *state, struct list *notes)
{
    const struct list *found = &state->layouts[0]->programs.notes;
    struct statvfs mount;
    struct stat status;

    for (size_t i = 0; i < found->count; i++)
        list_add(notes, found->items[i]);
    for (const struct noted_copy *copy = state->copies; copy < state->copies + state->copy_count;
         copy++)
        if (fstat(copy->file, &status) < 0 || status.st_atime != untouched[0].tv_sec ||
            fstatvfs(copy->file, &mount) < 0 || mount.f_flag & ST_NOATIME)
            list_add(notes, copy->note);
}
