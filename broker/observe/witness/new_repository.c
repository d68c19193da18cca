#include "broker/observe/witness/new_repository.h"

#include <fcntl.h>

#include "broker/core/files.h"
#include "broker/shared/gitconfig.h"
#include "broker/policy/guard.h"
#include "proto/io.h"
#include "proto/path.h"

static const char harmless_settings[] =
    " core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.symlinks"
    " core.ignorecase core.autocrlf core.worktree core.sparsecheckout core.sparsecheckoutcone"
    " extensions.objectformat extensions.refstorage extensions.worktreeconfig index.sparse"
    " remote.url remote.pushurl remote.fetch remote.tagopt remote.mirror remote.promisor"
    " remote.partialclonefilter branch.remote branch.merge branch.rebase submodule.url"
    " submodule.active user.name user.email commit.gpgsign init.defaultbranch pull.rebase ";

static bool is_new(const struct capsule *capsule, const char *path)
{
    AUTO_RESOLVED struct resolved found = {0};
    struct statx status;

    view_resolve(capsule, path, VIEW_BY_MOUNT, &found);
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

static void check_setting(const char *key, const char *value UNUSED, void *harmless)
{
    AUTO_FREE char *word = xformat(" %s ", key);
    *(bool *)harmless &= strstr(harmless_settings, word) != NULL;
}

/* Git writes a whole new file beside the old one, and renames it into place. */
static bool draft_is_harmless(const struct capsule *capsule, const char *path)
{
    AUTO_FREE char *draft = xformat("%s.lock", path);
    AUTO_BUF struct buf text = BUF(256 * KIB);
    struct fault ignored;
    AUTO_CLOSE int file = view_open(capsule, draft, O_RDONLY, &ignored);
    bool harmless = file >= 0 && read_all(file, &text) == 0;

    gitconfig_parse(&(struct gitconfig_reader){"/", NULL, check_setting, &harmless},
                    buf_text(&text));
    return harmless;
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
           (sighting->use == USE_NAME && draft_is_harmless(capsule, path));
}
