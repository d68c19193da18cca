/* The store's files by name: whether those that a handle has open are still the ones on disk, and
 * what to tell a person when they are not. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/record/db.h"
#include "proto/places.h"

enum {
    LOCK_FILE_SIZE = 64 * 1024, /* what MAX_READERS take */
    SMALLEST_LOCK_FILE = 8192,  /* as LMDB's own tools make it */
};

int db_damaged(struct db *db, const char *how, struct fault *fault)
{
    db->lost = true;
    return fail(fault, "the store in %s is damaged (%s); " RESTORE_OR_BEGIN_ANEW, db->path, how);
}

int db_explain(struct db *db, int error, struct fault *fault)
{
    /* LMDB reports a short write as EIO. */
    if (error == ENOSPC || error == EDQUOT || error == EIO || error == EFBIG) {
        fault_set(fault, 0,
                  "the disk under the store in %s is full%s, so nothing can be recorded; "
                  "free some space, or run `portero prune`",
                  db->path, error == EIO ? " or failing" : "");
        fault->code = ENOSPC;
        return -1;
    }
    if (error == STALE_LOCK_FILE) {
        db->lost = true;
        return fail(fault,
                    "%s/" LOCK_FILE " does not match the store, as one of them was overwritten "
                    "while in use; remove " LOCK_FILE ", which ends the runs that still use it",
                    db->path);
    }
    if (error > 0 || error == MDB_READERS_FULL || error == MDB_PANIC)
        return fail(fault, "cannot use the store in %s: %s%s", db->path, mdb_strerror(error),
                    place_advice(error));
    return db_damaged(db, mdb_strerror(error), fault);
}

int db_find(struct db *db, const char *state_path, bool copy, struct fault *fault)
{
    struct stat data;

    *db = DB_CLOSED;
    db->path = xstrdup(state_path);
    db->state = open(state_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* The key gets its name after the first commit, so it is looked for first. */
    bool has_key = db->state >= 0 && !copy && db_has_file(db, SIGNING_KEY_FILE);
    if (db->state < 0 || fstatat(db->state, DATA_FILE, &data, 0) < 0) {
        if (errno != ENOENT && !(has_key && errno == ENOTDIR))
            return db_explain(db, errno, fault);
        return has_key ? db_damaged(db, "data.mdb is missing", fault) : 0;
    }
    if (!S_ISREG(data.st_mode))
        return db_damaged(db, "data.mdb is not a file", fault);
    return has_key && !data.st_size ? db_damaged(db, "data.mdb is empty", fault) : data.st_size > 0;
}

bool db_has_file(const struct db *db, const char *name)
{
    return fstatat(db->state, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

bool lock_file_in_use(int fd)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool lock_file_is_whole(int fd)
{
    uint32_t magic = 0;
    return lseek(fd, 0, SEEK_END) >= SMALLEST_LOCK_FILE &&
           pread(fd, &magic, sizeof(magic), 0) == sizeof(magic) && magic == LMDB_MAGIC;
}

/* LMDB fills in a lock file that nobody uses, and trusts any other. It would leave the file sparse,
 * and touching a hole on a full disk is SIGBUS. */
int db_open_lock_file(struct db *db)
{
    if ((db->lock = openat(db->state, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return errno;
    if (lock_file_in_use(db->lock))
        return lock_file_is_whole(db->lock) ? 0 : STALE_LOCK_FILE;
    return lseek(db->lock, 0, SEEK_END) < LOCK_FILE_SIZE
               ? posix_fallocate(db->lock, 0, LOCK_FILE_SIZE)
               : 0;
}

/* Asking for times, as stat() does, would make each next write update the inode. */
static int identify(int folder, const char *name, struct identity *identity)
{
    struct statx found;

    if (statx(folder, name, AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_SIZE, &found) < 0)
        return errno;
    *identity = (struct identity){(uint64_t)found.stx_dev_major << 32 | found.stx_dev_minor,
                                  found.stx_ino, S_ISREG(found.stx_mode) ? found.stx_size : 0};
    return 0;
}

int db_require_file(struct db *db, const char *name, int fd)
{
    struct required_file *file = APPEND(db->files, db->file_count);

    snprintf(file->name, sizeof(file->name), "%s", name);
    return fd < 0 ? identify(db->state, name, &file->identity) : identify(fd, "", &file->identity);
}

int db_check_files(struct db *db, struct fault *fault)
{
    for (const struct required_file *file = db->files; file < db->files + db->file_count; file++) {
        struct identity now = {0}, then = file->identity;
        int error = identify(db->state, *file->name ? file->name : db->path, &now);

        /* A broker that root started may no longer search the folders above its state folder. */
        if (error == EACCES && !*file->name)
            continue;
        if (error && error != ENOENT && error != ENOTDIR)
            return db_explain(db, error, fault);
        bool same = !error && now.device == then.device && now.inode == then.inode;
        if (same && now.size >= then.size)
            continue;
        db->lost = true;
        return fail(fault,
                    "%s/%s was %s while the store was in use; start again, and `portero doctor` "
                    "says whether anything needs mending",
                    db->path, file->name,
                    error  ? "removed"
                    : same ? "cut short"
                           : "replaced");
    }
    if (db_check_contents(db, fault) < 0)
        return -1;
    db->checked_ms = clock_steady_ms();
    return 0;
}

int db_check_contents(struct db *db, struct fault *fault)
{
    if (db->lock >= 0 && !lock_file_is_whole(db->lock))
        return db_explain(db, STALE_LOCK_FILE, fault);
    const char *damage = pages_check(db->data.fd, &db->pages);
    return damage || !db->pages.commit
               ? db_damaged(db, damage ? damage : "data.mdb is empty", fault)
               : 0;
}
