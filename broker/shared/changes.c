#include "broker/shared/changes.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "proto/places.h"
#include "proto/text.h"
#include "proto/wire.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

enum {
    HASH_SIZE = crypto_hash_sha256_BYTES,
    MAX_GAPS = 100,
};

struct changes_bounds changes_bounds(char *const *environment)
{
    uint64_t mib = 1024, days = 14, number;

    for (; environment && *environment; environment++) {
        const char *value = strchr(*environment, '=');
        if (!value || !text_to_number(value + 1, UINT32_MAX, &number))
            continue;
        if (starts_with(*environment, "PORTERO_UNDO_MIB="))
            mib = number;
        if (starts_with(*environment, "PORTERO_UNDO_DAYS="))
            days = number;
    }
    return (struct changes_bounds){mib * MIB, days};
}

char *changes_id(const char *run, const char *stage_name)
{
    return stage_name && *stage_name ? xformat(CHANGES_STAGE_PREFIX "%s", stage_name)
                                     : xstrdup(run);
}

/* An apply renames the folder while it holds the lock, so the name is checked once that is taken.
 */
static int lock_named(int changes, const char *id, int folder)
{
    struct stat held, named;

    return flock(folder, LOCK_EX | LOCK_NB) == 0 && fstat(folder, &held) == 0 &&
                   fstatat(changes, id, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
                   held.st_ino == named.st_ino
               ? 0
               : -1;
}

/* Not synced, which would slow every start: it is needed only until the set is written. */
int changes_write_source(int folder, const ChangeSource *source)
{
    AUTO_FREE uint8_t *bytes = xcalloc(portero__change_source__get_packed_size(source) + 1, 1);
    size_t size = portero__change_source__pack(source, bytes);
    AUTO_CLOSE int fd =
        openat(folder, "source.new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool resumes = faccessat(folder, "source", F_OK, 0) == 0;

    return fd < 0 || write_all(fd, bytes, size) < 0 || (resumes && fsync(fd) < 0)
               ? -1
               : renameat(folder, "source.new", folder, "source");
}

int changes_begin(int state, const ChangeSource *source, struct fault *fault)
{
    AUTO_FREE char *id = changes_id(source->run, source->stage_name);
    AUTO_CLOSE int changes = place_open_folder(state, CHANGES_FOLDER, fault);
    AUTO_CLOSE int pending = changes < 0 ? -1 : place_open_folder(changes, CHANGES_PENDING, fault);
    AUTO_CLOSE int folder = pending < 0 ? -1 : place_open_folder(changes, id, fault);

    if (folder < 0)
        return -1;
    if (lock_named(changes, id, folder) < 0)
        return fail(fault, "%s is in use; wait for its run to end, or name another stage", id);
    int marked = mknodat(pending, id, S_IFREG | 0600, 0);
    if (marked < 0 && errno == EEXIST)
        return fail(fault, "%s was interrupted; `portero changes` completes it", id);
    if (marked < 0 || (mkdirat(folder, "objects", 0700) < 0 && errno != EEXIST) ||
        changes_write_source(folder, source) < 0)
        return fail_errno(fault, "cannot keep this run's changes in the state folder");
    return take_fd(&folder);
}

/* Runs of zeros are skipped, so that a sparse file stays small. */
static int write_sparse(int to, const uint8_t *bytes, size_t count)
{
    if (count < 4 * KIB || bytes[0] || memcmp(bytes, bytes + 1, count - 1) != 0)
        return write_all(to, bytes, count);
    off_t end = lseek(to, (off_t)count, SEEK_CUR);
    return end < 0 ? -1 : ftruncate(to, end);
}

int64_t changes_copy(int from, int to, uint64_t most, uint8_t sha256[32])
{
    crypto_hash_sha256_state hash;
    uint8_t chunk[64 * KIB];
    uint64_t size = 0;

    crypto_hash_sha256_init(&hash);
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(from, chunk, sizeof(chunk))));) {
        if (got < 0)
            return -1;
        if ((size += (uint64_t)got) > most)
            return errno = EFBIG, -1;
        if (to >= 0 && write_sparse(to, chunk, (size_t)got) < 0)
            return -1;
        crypto_hash_sha256_update(&hash, chunk, (size_t)got);
    }
    crypto_hash_sha256_final(&hash, sha256);
    return (int64_t)size;
}

char *changes_object_name(const FileState *state)
{
    char hex[2 * HASH_SIZE + 1] = "";

    if (state->sha256.len == HASH_SIZE)
        sodium_bin2hex(hex, sizeof(hex), state->sha256.data, HASH_SIZE);
    return xformat("objects/%s", hex);
}

static int hash_into(FileState *state, int from, int to, uint64_t most)
{
    uint8_t sha256[HASH_SIZE];
    int64_t size = lseek(from, 0, SEEK_SET) < 0 ? -1 : changes_copy(from, to, most, sha256);

    if (size < 0)
        return -1;
    free(state->sha256.data);
    state->sha256 = (ProtobufCBinaryData){HASH_SIZE, xcalloc(HASH_SIZE, 1)};
    memcpy(state->sha256.data, sha256, HASH_SIZE);
    state->size = (uint64_t)size;
    return 0;
}

static int store_object(int set_folder, FileState *state, int from, uint64_t most)
{
    AUTO_FREE char *draft = xformat("objects/new-%d", gettid());
    AUTO_CLOSE int to = openat(set_folder, draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (to < 0)
        return -1;
    bool cloned = ioctl(to, FICLONE, from) == 0;
    if (hash_into(state, cloned ? to : from, cloned ? -1 : to, most) == 0) {
        AUTO_FREE char *name = changes_object_name(state);
        if (renameat(set_folder, draft, set_folder, name) == 0)
            return 0;
    }
    int cause = errno;
    unlinkat(set_folder, draft, 0);
    return errno = cause, -1;
}

/* Through the O_PATH descriptor, so that the name cannot have become a FIFO or a device. */
static void read_contents(int set_folder, int at, uint64_t most, FileState *state)
{
    AUTO_FREE char *path = xformat("/proc/self/fd/%d", at);
    AUTO_CLOSE int fd = state->size > most ? -1 : open(path, O_RDONLY | O_CLOEXEC);

    if (state->size > most) {
        state->not_kept = xstrdup("it is too large to keep");
        return;
    }
    if (fd >= 0 && set_folder >= 0) {
        if (store_object(set_folder, state, fd, most) == 0)
            return;
        state->not_kept = xformat(CHANGES_NO_ROOM " (%s)", strerror(errno));
    }
    if ((fd < 0 || hash_into(state, fd, -1, most) < 0) && !*state->not_kept)
        state->not_kept = xformat("it could not be read (%s)", strerror(errno));
}

int changes_capture(int set_folder, int folder, const char *name, uint64_t most, FileState **out)
{
    AUTO_CLOSE int at = *name ? openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)
                              : fcntl(folder, F_DUPFD_CLOEXEC, 0);

    if (at >= 0 || errno != ENOENT)
        return at < 0 ? -1 : changes_capture_open(set_folder, at, most, out);
    *out = changes_state(FILE_TYPE(ABSENT));
    return 0;
}

int changes_capture_open(int set_folder, int at, uint64_t most, FileState **out)
{
    char target[PATH_MAX] = "";
    struct stat status;

    if (fstat(at, &status) < 0 ||
        (S_ISLNK(status.st_mode) && readlinkat(at, "", target, sizeof(target) - 1) < 0))
        return -1;
    FileState *state = *out = changes_state(S_ISREG(status.st_mode)   ? FILE_TYPE(FILE)
                                            : S_ISDIR(status.st_mode) ? FILE_TYPE(FOLDER)
                                            : S_ISLNK(status.st_mode) ? FILE_TYPE(LINK)
                                                                      : FILE_TYPE(SPECIAL));
    state->mode = status.st_mode & 07777;
    state->uid = status.st_uid;
    state->gid = status.st_gid;
    if (*target)
        state->target = xstrdup(target);
    if (state->type != FILE_TYPE(FILE))
        return 0;
    state->size = (uint64_t)status.st_size;
    state->has_other_names = status.st_nlink > 1;
    state->mtime_ns = TIME_NS(status.st_mtim);
    if (most)
        read_contents(set_folder, at, most, state);
    return 0;
}

FileState *changes_state(Portero__FileState__Type type)
{
    FileState *state = xcalloc(1, sizeof(*state));

    portero__file_state__init(state);
    state->type = type;
    return state;
}

FileState *changes_state_copy(const FileState *state)
{
    AUTO_FREE uint8_t *bytes = xcalloc(portero__file_state__get_packed_size(state) + 1, 1);
    FileState *copy =
        portero__file_state__unpack(NULL, portero__file_state__pack(state, bytes), bytes);

    if (!copy)
        die("out of memory");
    return copy;
}

ChangeSet *changes_new_set(void)
{
    ChangeSet *set = xcalloc(1, sizeof(*set));

    portero__change_set__init(set);
    return set;
}

bool changes_same(const FileState *a, const FileState *b)
{
    if (a->type != b->type || a->type == FILE_TYPE(UNKNOWN))
        return false;
    if (a->type == FILE_TYPE(ABSENT) || a->type == FILE_TYPE(LINK))
        return equal(a->target, b->target);
    if (a->mode != b->mode || a->size != b->size)
        return false;
    if (a->sha256.len == HASH_SIZE && b->sha256.len == HASH_SIZE)
        return memcmp(a->sha256.data, b->sha256.data, HASH_SIZE) == 0;
    return a->mtime_ns == b->mtime_ns;
}

Change *changes_append(ChangeSet *set, const char *path, FileState *before, FileState *after)
{
    Change *change = *APPEND(set->changes, set->n_changes) = xcalloc(1, sizeof(*change));

    portero__change__init(change);
    change->path = xstrdup(path);
    change->before = before;
    change->after = after;
    return change;
}

Change *changes_add(ChangeSet *set, const char *path, FileState *before, FileState *after)
{
    if (!changes_same(before, after))
        return changes_append(set, path, before, after);
    wire_free(&before);
    wire_free(&after);
    return NULL;
}

void changes_gap(ChangeSet *set, const char *format, ...)
{
    va_list arguments;
    char text[2 * KIB];

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (set->n_gaps < MAX_GAPS)
        *APPEND(set->gaps, set->n_gaps) = xstrdup(text);
}

int changes_open_parent(int root, const char *relative, const char **name)
{
    AUTO_CLOSE int folder = fcntl(root, F_DUPFD_CLOEXEC, 0);

    /* As many components at a time as the kernel takes. */
    for (const char *end;
         folder >= 0 && (end = memrchr(relative, '/', strnlen(relative, PATH_MAX - 1)));
         relative = end + 1) {
        AUTO_FREE char *way = xstrndup(relative, (size_t)(end - relative));
        AUTO_CLOSE int above = take_fd(&folder);
        folder = open_resolved(above, way, O_PATH | O_DIRECTORY, 0,
                               RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    }
    *name = relative;
    if (folder >= 0 && equal(relative, ".."))
        return errno = EXDEV, -1;
    return take_fd(&folder);
}

static DIR *open_to_empty(int folder, const char *name)
{
    AUTO_CLOSE int at = openat(folder, name, FOLDER_FLAGS | O_PATH);
    AUTO_FREE char *path = xformat("/proc/self/fd/%d", at);

    if (at < 0 || (chmod(path, 0700) < 0 && errno != EPERM)) /* another's may be open enough */
        return NULL;
    return opendir(path);
}

/* Empties one folder. Subfolders that hold anything are moved into `top`, so that depth costs
 * neither stack nor descriptors. */
static int empty_folder(int top, const char *name, uint64_t *moved)
{
    DIR *listing = open_to_empty(top, name);
    int result = listing ? 0 : -1;

    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));) {
        const char *child = entry->d_name;
        int folder = dirfd(listing);
        if (equal(child, ".") || equal(child, "..") || unlinkat(folder, child, 0) == 0 ||
            unlinkat(folder, child, AT_REMOVEDIR) == 0 || errno == ENOENT)
            continue;
        DIR *below = errno == ENOTEMPTY ? open_to_empty(folder, child) : NULL;
        if (!below) {
            result = -1;
            break;
        }
        closedir(below);
        do {
            AUTO_FREE char *spare = xformat(".%" PRIu64, ++*moved);
            result = renameat2(folder, child, top, spare, RENAME_NOREPLACE);
        } while (result < 0 && errno == EEXIST);
    }
    int cause = errno;
    if (listing)
        closedir(listing);
    return errno = cause, result;
}

int changes_remove_tree(int folder, const char *name)
{
    if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return 0;
    DIR *top = open_to_empty(folder, name);
    int result = top ? 0 : -1;
    uint64_t moved = 0;

    for (bool found = true; result == 0 && found;) {
        found = false;
        rewinddir(top);
        for (const struct dirent *entry; result == 0 && (entry = readdir(top));) {
            const char *child = entry->d_name;
            if (equal(child, ".") || equal(child, ".."))
                continue;
            found = true;
            if (unlinkat(dirfd(top), child, 0) < 0 && errno != ENOENT)
                result = errno != EISDIR || empty_folder(dirfd(top), child, &moved) < 0
                             ? -1
                             : unlinkat(dirfd(top), child, AT_REMOVEDIR);
        }
    }
    int cause = errno;
    if (top)
        closedir(top);
    errno = cause;
    return result < 0 ? -1 : unlinkat(folder, name, AT_REMOVEDIR);
}
