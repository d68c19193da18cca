/* Measures kept homes and a stage, which the agent changes meanwhile. It follows no link and opens
 * only folders. This is watched, not enforced: the run can pass its limit between two looks, and a
 * file that is open but has no name is not seen. */
#include "broker/launcher/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statfs.h>

enum {
    MAX_DEPTH = 256,
    WALK_EVERY_MS = 2000,
    REST_FACTOR = 20, /* walks that nothing prompted take at most one part in this of the time */
};

/* Fails for a folder that is too deep, or cannot be listed, as it could hide any amount. */
static int walk(int parent, const char *name, int depth, struct usage *usage)
{
    AUTO_CLOSE int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    int result = 0;

    if (folder < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -1;
    errno = ENAMETOOLONG;
    DIR *listing = depth > MAX_DEPTH ? NULL : fdopendir(folder);
    if (!listing)
        return -1;
    take_fd(&folder);
    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));) {
        if (equal(entry->d_name, ".") || equal(entry->d_name, "..") ||
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        int64_t names = S_ISDIR(status.st_mode) ? 1 : (int64_t)MAX(status.st_nlink, 1);
        usage->bytes += status.st_blocks * S_BLKSIZE / names;
        usage->files++;
        if (S_ISDIR(status.st_mode))
            result = walk(dirfd(listing), entry->d_name, depth + 1, usage);
    }
    int cause = errno;
    closedir(listing);
    return errno = cause, result;
}

static struct usage free_on(int file)
{
    struct statfs status = {0};

    fstatfs(file, &status);
    return (struct usage){(int64_t)status.f_bfree * status.f_bsize, (int64_t)status.f_ffree};
}

static struct usage plus(struct usage a, struct usage b)
{
    return (struct usage){a.bytes + b.bytes, a.files + b.files};
}

static struct usage excess(struct usage a, struct usage b)
{
    return (struct usage){MAX(a.bytes - b.bytes, 0), MAX(a.files - b.files, 0)};
}

int scratch_measure(struct scratch *scratch, int folder, const char *what, struct fault *fault)
{
    bool known = false;

    for (size_t i = 0; i < scratch->measured_count; i++)
        known |= scratch->measured[i].folder == folder;
    if (known || !scratch->mib)
        return 0;
    struct measured measured = {.folder = folder, .free = free_on(folder)};
    if (walk(folder, ".", 0, &measured.at_start) < 0)
        return fail(fault,
                    "cannot apply limits.scratchMiB to %s, which cannot be measured (%s); remove "
                    "what is more than %d folders deep there, or another user's",
                    what, strerror(errno), MAX_DEPTH);
    *APPEND(scratch->measured, scratch->measured_count) = measured;
    return 0;
}

/* With `at_worst`, all that a file system has lost since the last walk counts as the run's. */
static bool is_over(const struct scratch *scratch, bool at_worst)
{
    struct usage grown = {0};

    for (size_t i = 0; i < scratch->measured_count; i++) {
        const struct measured *each = &scratch->measured[i];
        grown = plus(grown, each->grown);
        if (at_worst)
            grown = plus(grown, excess(each->free, free_on(each->folder)));
    }
    struct usage over = excess(grown, free_on(scratch->tmpfs));
    return over.bytes || over.files;
}

bool scratch_is_exceeded(struct scratch *scratch, bool exact)
{
    int64_t began = clock_steady_ms();

    if (scratch->exceeded || !scratch->measured_count ||
        !(exact || began >= scratch->must_walk_ms ||
          (began >= scratch->may_walk_ms && is_over(scratch, true))))
        return scratch->exceeded;
    for (size_t i = 0; i < scratch->measured_count; i++) {
        struct measured *each = &scratch->measured[i];
        struct usage now = {0};
        each->free = free_on(each->folder);
        scratch->exceeded |= walk(each->folder, ".", 0, &now) < 0;
        each->grown = excess(now, each->at_start);
    }
    int64_t took = clock_steady_ms() - began;
    scratch->may_walk_ms = began + 2 * took;
    scratch->must_walk_ms = began + MAX(WALK_EVERY_MS, REST_FACTOR * took);
    return scratch->exceeded |= is_over(scratch, false);
}
