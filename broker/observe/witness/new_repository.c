#include "broker/observe/witness/new_repository.h"

#include <dirent.h>
#include <fcntl.h>

#include "broker/observe/witness/routine.h"
#include "broker/policy/guard.h"
#include "proto/io.h"
#include "proto/path.h"

/* Its mode if this run made it, else 0. */
static mode_t is_new(const struct capsule *capsule, const char *path)
{
    AUTO_RESOLVED struct resolved found = {0};
    struct statx status;

    files_resolve(capsule, path, FILES_BY_MOUNT, &found);
    bool made =
        found.fd >= 0 && statx(found.fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) == 0 &&
        !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) && status.stx_mask & STATX_BTIME &&
        status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec >= capsule->run->began_ns;
    return made ? found.status.st_mode : 0;
}

/* As a submodule's folder is before its first checkout. "." and ".." take 24 bytes each. */
static bool is_empty(const struct capsule *capsule, const char *path)
{
    AUTO_RESOLVED struct resolved found = {0};
    struct dirent64 entries[2];

    files_resolve(capsule, path, FILES_BY_MOUNT, &found);
    AUTO_CLOSE int folder = found.fd < 0 || mount_is_root(found.fd)
                                ? -1
                                : files_reopen(found.fd, O_RDONLY | O_DIRECTORY);
    return getdents64(folder, entries, sizeof(entries)) == 48;
}

/* A new .git that is a file was made in a new or an empty folder. */
static bool is_in_new_work_tree(const struct capsule *capsule, const char *path)
{
    AUTO_FREE char *folder = path_parent(path), *dot_git = path_join(folder, ".git");
    mode_t made = is_new(capsule, dot_git);
    return S_ISREG(made) ||
           (is_new(capsule, folder) && (made || is_in_new_work_tree(capsule, folder)));
}

/* Git writes the new settings to a lock file, and renames that into place. */
static bool draft_may_be_harmless(const struct sighting *sighting, const char *path)
{
    AUTO_FREE char *lock = xformat("%s.lock", path);
    struct draft *draft = sighting->draft;
    AUTO_RESOLVED struct resolved found = {0};

    if (draft->checked)
        return draft->harmless;
    files_resolve(sighting->capsule, lock, FILES_BY_MOUNT | FILES_NO_FOLLOW, &found);
    if (found.fd >= 0 && S_ISREG(found.status.st_mode))
        draft->file = files_reopen(found.fd, O_RDONLY | O_NONBLOCK);
    return draft->file >= 0;
}

bool new_repository_allows(const struct sighting *sighting, const char *path)
{
    const struct capsule *capsule = sighting->capsule;
    struct guard guard = guard_path(capsule->grant, path, sighting->use == USE_MAKE_FOLDER);
    AUTO_FREE char *folder = path_parent(path);
    bool by_cargo = sighting->exe && equal(path_name(sighting->exe), "cargo"); /* with libgit2 */

    if (!guard.built_in || !guard.liftable || !(by_cargo || exe_is_git(sighting->exe)))
        return false;
    if (ends_with(path, "/.git"))
        return is_new(capsule, folder) || S_ISREG(is_new(capsule, path)) ||
               is_empty(capsule, folder);
    /* Removing a worktree, git may take its .git before the rest. */
    if (sighting->use == USE_REMOVE && guard.kind == GUARD_PROTECT && is_new(capsule, path) &&
        is_new(capsule, folder))
        return true;
    if (!strstr(path, "/.git/"))
        return is_in_new_work_tree(capsule, path);
    if (!is_new(capsule, folder) || (strstr(path, "/hooks/") && !ends_with(path, ".sample")))
        return false;
    /* Libgit2 begins with an empty file. */
    return !starts_with(path_name(path), "config") ||
           (by_cargo && sighting->use == USE_CREATE && !is_new(capsule, path)) ||
           (sighting->use == USE_NAME && draft_may_be_harmless(sighting, path));
}
