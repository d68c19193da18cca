#include "broker/observe/witness/new_repository.h"

#include <fcntl.h>

#include "broker/policy/guard.h"
#include "proto/path.h"

static bool is_new(const struct capsule *capsule, const char *path)
{
    AUTO_RESOLVED struct resolved found = {0};
    struct statx status;

    files_resolve(capsule, path, FILES_BY_MOUNT, &found);
    return found.fd >= 0 && statx(found.fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) == 0 &&
           !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) && status.stx_mask & STATX_BTIME &&
           status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec >=
               capsule->run->began_ns;
}

static bool is_in_new_work_tree(const struct capsule *capsule, const char *path)
{
    AUTO_FREE char *folder = path_parent(path), *dot_git = path_join(folder, ".git");
    return is_new(capsule, folder) &&
           (is_new(capsule, dot_git) || is_in_new_work_tree(capsule, folder));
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

    if (!guard.built_in || !guard.liftable)
        return false;
    if (!strstr(path, "/.git/") && !ends_with(path, "/.git"))
        return is_in_new_work_tree(capsule, path);
    if (!is_new(capsule, folder) || (strstr(path, "/hooks/") && !ends_with(path, ".sample")))
        return false;
    return !starts_with(path_name(path), "config") ||
           (sighting->use == USE_NAME && draft_may_be_harmless(sighting, path));
}
