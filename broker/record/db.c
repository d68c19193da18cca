/* Opening the environment, and running transactions on it. It trusts the file's structure, as LMDB
 * does; what the file says is for verify.c to doubt. */
#include "broker/record/db.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "proto/path.h"

#define FIRST_MAP_SIZE (16 * MIB)
#define LARGEST_MAP_STEP (1024 * MIB)

enum {
    MAX_READERS = 1022,
    LOCK_FILE_SIZE = 64 * 1024, /* what that many readers take */
};

static const char *const table_names[TABLE_COUNT] = {
    "meta", "records", "erased", "nodes", "terms", "grams", "blobs",
};

static int explain(const struct db *db, int error, struct fault *fault)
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
    if (error > 0 || error == MDB_READERS_FULL || error == MDB_PANIC)
        return fail(fault, "cannot use the store in %s: %s", db->path, mdb_strerror(error));
    return fail(fault, "the store in %s is damaged (%s); keep it as evidence, and move it aside",
                db->path, mdb_strerror(error));
}

static int remap(struct db *db, size_t size)
{
    int error = mdb_env_set_mapsize(db->env, size);
    db->unmapped = error != 0;
    return error;
}

static int begin(struct txn *txn, unsigned flags)
{
    struct db *db = txn->db;
    int error = db->unmapped ? ENOMEM : 0;

    while (!error) {
        txn->mdb = flags & MDB_RDONLY ? db->idle : NULL;
        error = txn->mdb ? mdb_txn_renew(txn->mdb) : mdb_txn_begin(db->env, NULL, flags, &txn->mdb);
        if (error != MDB_MAP_RESIZED)
            break;
        error = remap(db, 0); /* another process grew it */
    }
    if (error)
        txn->mdb = NULL;
    return error;
}

static uint64_t get_number(struct txn *txn, const char *name)
{
    MDB_val value;

    if (txn_get(txn, TABLE_META, TEXT_VALUE(name), &value) && value.mv_size == 8)
        return number_at(value.mv_data);
    txn->error = txn->error ? txn->error : MDB_CORRUPTED;
    return 0;
}

static int do_work(struct txn *txn, txn_work *work, void *context, struct fault *fault)
{
    uint64_t format = get_number(txn, "format");

    if (!txn->error && format != STORE_FORMAT)
        return fail(fault,
                    "the store in %s has format %" PRIu64 ", and this Portero knows format %d; "
                    "use the newer Portero that wrote it",
                    txn->db->path, format, STORE_FORMAT);
    txn->size = get_number(txn, "size");
    txn->erased = get_number(txn, "erased");
    if (txn->erased > txn->size || txn->size >> 56)
        txn->error = MDB_CORRUPTED;
    return txn->error ? -1 : work(txn, context, fault);
}

static void close_cursors(struct txn *txn)
{
    for (size_t i = 0; i < TABLE_COUNT; i++)
        mdb_cursor_close(take_pointer(&txn->cursors[i]));
}

/* Without locks, a writer may reuse the pages of a snapshot that is two commits old. */
static bool overtaken(struct txn *txn)
{
    MDB_envinfo info;
    return txn->db->turns.fd < 0 && mdb_env_info(txn->db->env, &info) == 0 &&
           info.me_last_txnid > mdb_txn_id(txn->mdb) + 1;
}

int db_read(struct db *db, txn_work *work, void *context, struct fault *fault)
{
    struct txn txn = {.db = db};
    int result = -1;

    stops_defer(&txn.signals); /* a snapshot that is held makes the file swell */
    if (!(txn.error = begin(&txn, MDB_RDONLY))) {
        result = do_work(&txn, work, context, fault);
        if (overtaken(&txn)) {
            txn.error = 0;
            result = fail(fault, "%s changed while it was read; read a copy of it", db->path);
        }
        close_cursors(&txn);
        if (txn.mdb == db->idle)
            mdb_txn_reset(txn.mdb);
        else
            mdb_txn_abort(txn.mdb);
    }
    sigprocmask(SIG_SETMASK, &txn.signals, NULL);
    return txn.error ? explain(db, txn.error, fault) : result;
}

static int grow_map(struct db *db)
{
    MDB_envinfo info;

    mdb_env_info(db->env, &info);
    return remap(db, info.me_mapsize +
                         (info.me_mapsize < LARGEST_MAP_STEP ? info.me_mapsize : LARGEST_MAP_STEP));
}

static int finish_write(struct txn *txn, int result)
{
    close_cursors(txn);
    if (result < 0 || txn->error)
        mdb_txn_abort(txn->mdb);
    else
        txn->error = mdb_txn_commit(txn->mdb);
    return result;
}

static int write_in_turn(struct db *db, txn_work *work, void *context, struct fault *fault)
{
    mdb_reader_check(db->env, NULL); /* the snapshot of a killed reader would be kept for ever */
    for (;;) {
        struct txn txn = {.db = db};
        int result = -1;

        if (!(txn.error = begin(&txn, 0)))
            result = finish_write(&txn, do_work(&txn, work, context, fault));
        if (txn.error == MDB_MAP_FULL && !(txn.error = grow_map(db)))
            continue;
        return txn.error ? explain(db, txn.error, fault) : result;
    }
}

void db_shed_pages(struct db *db)
{
    remap(db, 0);
}

int db_write(struct db *db, txn_work *work, void *context, struct fault *fault)
{
    sigset_t signals;

    stops_defer(&signals);
    int result = turn_take(&db->turns, TURN_WRITE, fault);
    if (result == 0) {
        result = write_in_turn(db, work, context, fault);
        turn_release(&db->turns, TURN_WRITE);
    }
    sigprocmask(SIG_SETMASK, &signals, NULL);
    return result;
}

static bool never_committed(const struct db *db)
{
    MDB_envinfo info;
    return mdb_env_info(db->env, &info) == 0 && info.me_last_txnid == 0;
}

static int make_tables(struct db *db, txn_work *first, void *context, struct fault *fault)
{
    struct txn txn = {.db = db};

    if ((txn.error = remap(db, FIRST_MAP_SIZE)) || (txn.error = begin(&txn, 0)))
        return explain(db, txn.error, fault);
    for (size_t i = 0; i < TABLE_COUNT && !txn.error; i++)
        txn.error = mdb_dbi_open(txn.mdb, table_names[i], MDB_CREATE, &db->tables[i]);
    txn_put_number(&txn, "format", STORE_FORMAT);
    txn_put_number(&txn, "size", 0);
    txn_put_number(&txn, "erased", 0);
    int result = finish_write(&txn, txn.error ? -1 : first(&txn, context, fault));
    if (result == 0 && !txn.error && fsync(db->folder) < 0)
        txn.error = errno;
    return txn.error ? explain(db, txn.error, fault) : result;
}

static int open_tables(struct txn *txn, void *context UNUSED, struct fault *fault UNUSED)
{
    for (size_t i = TABLE_META + 1; i < TABLE_COUNT && !txn->error; i++)
        txn->error = mdb_dbi_open(txn->mdb, table_names[i], 0, &txn->db->tables[i]);
    return 0;
}

static int find_tables(struct db *db, enum db_mode mode, struct fault *fault)
{
    struct txn txn = {.db = db};
    int result = -1;

    mdb_reader_check(db->env, NULL);
    if ((txn.error = begin(&txn, MDB_RDONLY)))
        return explain(db, txn.error, fault);
    /* The format comes first: a later one may have other tables. */
    if (!(txn.error = mdb_dbi_open(txn.mdb, table_names[TABLE_META], 0, &db->tables[TABLE_META])))
        result = do_work(&txn, open_tables, NULL, fault);
    finish_write(&txn, result);

    /* A reader claims its slot now, within the turn, and keeps it. */
    if (result == 0 && !txn.error && mode != DB_WRITE && !(txn.error = begin(&txn, MDB_RDONLY)))
        mdb_txn_reset(db->idle = txn.mdb);
    return txn.error ? explain(db, txn.error, fault) : result;
}

/* LMDB maps its lock file sparse, and touching a hole on a full disk is SIGBUS. */
static int allocate_lock_file(const struct db *db)
{
    if (fstatat(db->folder, "lock.mdb", &(struct stat){0}, 0) == 0)
        return 0;
    AUTO_CLOSE int fd = openat(db->folder, "lock.mdb", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int error = fd < 0 ? errno : posix_fallocate(fd, 0, LOCK_FILE_SIZE);
    if (error)
        unlinkat(db->folder, "lock.mdb", 0);
    return error;
}

static int open_environment(struct db *db, const char *folder, enum db_mode mode)
{
    unsigned flags = MDB_NOTLS | (mode == DB_WRITE ? 0 : MDB_RDONLY);
    int fd, error = mode == DB_WRITE ? allocate_lock_file(db) : 0;

    if (error || (error = mdb_env_create(&db->env)) ||
        (error = mdb_env_set_maxdbs(db->env, TABLE_COUNT)) ||
        (error = mdb_env_set_maxreaders(db->env, MAX_READERS)) ||
        (error =
             mdb_env_open(db->env, folder, flags | (db->turns.fd < 0 ? MDB_NOLOCK : 0), 0600)) ||
        (error = mdb_env_get_fd(db->env, &fd)))
        return error;
    return fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ? errno : 0; /* LMDB sets it on its other fds */
}

/* What a process has open is no copy, and is only safe to read under its locks. */
static bool in_use(int folder)
{
    AUTO_CLOSE int fd = openat(folder, "lock.mdb", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};

    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* 1 if there is something to open, 0 if a reader finds no store. */
static int open_folder(struct db *db, const char *folder, enum db_mode mode, struct fault *fault)
{
    struct stat data;

    db->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (mode == DB_WRITE)
        return db->folder < 0 || turns_open(&db->turns, db->folder, true) < 0
                   ? explain(db, errno, fault)
                   : 1;
    if (db->folder < 0 || fstatat(db->folder, "data.mdb", &data, 0) < 0)
        return errno == ENOENT ? 0 : explain(db, errno, fault);
    if (!S_ISREG(data.st_mode))
        return explain(db, MDB_INVALID, fault);
    if (mode == DB_READ || in_use(db->folder))
        turns_open(&db->turns, db->folder, false); /* or, where it is read-only, go without */
    return data.st_size > 0;
}

static void close_environment(struct db *db)
{
    mdb_txn_abort(take_pointer(&db->idle));
    mdb_env_close(take_pointer(&db->env));
}

int db_open(struct db *db, const char *state_path, enum db_mode mode, txn_work *first,
            void *context, struct fault *fault)
{
    AUTO_FREE char *folder = path_join(state_path, STORE_FOLDER);

    *db = (struct db){.path = xstrdup(state_path), .folder = -1, .turns.fd = -1};
    int result = open_folder(db, folder, mode, fault);
    if (result <= 0)
        return result;
    if (turn_take(&db->turns, TURN_OPEN, fault) < 0)
        return -1;

    int error = open_environment(db, folder, mode);
    if (error)
        result = explain(db, error, fault);
    else if (!never_committed(db))
        result = find_tables(db, mode, fault);
    else if (mode == DB_WRITE)
        result = make_tables(db, first, context, fault);
    if (result != 0)
        close_environment(db);
    turn_release(&db->turns, TURN_OPEN);
    return result < 0 ? -1 : 0;
}

void db_close(struct db *db)
{
    /* The last to close destroys LMDB's mutexes, which must not cross another's opening. */
    if (db->env && turn_take(&db->turns, TURN_OPEN, &(struct fault){0}) == 0) {
        close_environment(db);
        turn_release(&db->turns, TURN_OPEN);
    }
    close_environment(db);
    turns_close(&db->turns);
    close_fd(&db->folder);
    free(take_pointer(&db->path));
}
