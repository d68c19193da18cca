/* Opening the environment, and running transactions on it. It trusts the pages within the file, as
 * LMDB does; what they say is for `portero verify` to check. */
#include "broker/record/db.h"

#include <fcntl.h>
#include <inttypes.h>

#include "proto/path.h"

#define FIRST_MAP_SIZE (16 * MIB)
#define LARGEST_MAP_STEP (1024 * MIB)

enum {
    MAX_READERS = 1022
};

static const char *const table_names[TABLE_COUNT] = {
    "meta", "records", "erased", "nodes", "terms", "grams", "blobs",
};

int db_remap(struct db *db, size_t size)
{
    int error = mdb_env_set_mapsize(db->env, size);
    db->unmapped = error != 0;
    return error;
}

/* LMDB takes the last commit's id from the lock file. With a wrong one, a writer would overwrite
 * newer commits. A reader's is one behind while a commit ends. */
static bool is_current(const struct txn *txn, bool writes)
{
    size_t id = mdb_txn_id(txn->mdb);
    MDB_envinfo now;

    mdb_env_info(txn->db->env, &now);
    return writes ? id == now.me_last_txnid + 1
                  : id <= now.me_last_txnid && id + 1 >= txn->db->pages.commit;
}

int txn_begin(struct txn *txn, unsigned flags)
{
    struct db *db = txn->db;
    int error = db->unmapped ? ENOMEM : 0;

    db_in_use = db;
    while (!error) {
        txn->mdb = flags & MDB_RDONLY ? db->idle : NULL;
        error = txn->mdb ? mdb_txn_renew(txn->mdb) : mdb_txn_begin(db->env, NULL, flags, &txn->mdb);
        if (error != MDB_MAP_RESIZED)
            break;
        error = db_remap(db, 0); /* another process grew it */
    }
    if (error)
        txn->mdb = NULL;
    return txn->error = error || is_current(txn, !(flags & MDB_RDONLY)) ? error : STALE_LOCK_FILE;
}

static uint64_t get_number(struct txn *txn, const char *name)
{
    MDB_val value;

    if (txn_get(txn, TABLE_META, TEXT_VALUE(name), &value) && value.mv_size == 8)
        return number_at(value.mv_data);
    txn->error = txn->error ? txn->error : MDB_CORRUPTED;
    return 0;
}

int txn_run(struct txn *txn, txn_work *work, void *context, struct fault *fault)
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

int txn_end(struct txn *txn, int result, struct fault *fault)
{
    for (size_t i = 0; i < TABLE_COUNT; i++)
        mdb_cursor_close(take_pointer(&txn->cursors[i]));
    if (txn->mdb && txn->mdb == txn->db->idle)
        mdb_txn_reset(txn->mdb);
    else if (result < 0 || txn->error)
        mdb_txn_abort(txn->mdb);
    else
        txn->error = mdb_txn_commit(txn->mdb);
    db_in_use = NULL;
    if (txn->error == MDB_MAP_FULL)
        return fail(fault, "the store in %s outgrew its map", txn->db->path);
    return txn->error ? db_explain(txn->db, txn->error, fault) : result;
}

static int write_in_turn(struct db *db, txn_work *work, void *context, struct fault *fault)
{
    MDB_envinfo info;

    if (db->pages.ends_in_hole && ftruncate(db->data.fd, (off_t)db->pages.length) < 0)
        return db_explain(db, errno, fault); /* a file of full length is quicker to check */
    mdb_reader_check(db->env, NULL); /* the snapshot of a killed reader would be kept for ever */
    for (;;) {
        struct txn txn = {.db = db};
        int result = txn_begin(&txn, 0) ? -1 : txn_run(&txn, work, context, fault);

        result = txn_end(&txn, result, fault);
        if (txn.error != MDB_MAP_FULL)
            return result;
        mdb_env_info(db->env, &info);
        size_t step = info.me_mapsize < LARGEST_MAP_STEP ? info.me_mapsize : LARGEST_MAP_STEP;
        if ((txn.error = db_remap(db, info.me_mapsize + step)))
            return db_explain(db, txn.error, fault);
    }
}

/* Any other file can be replaced under a writer, so the lock on the data file itself is what keeps
 * two writers apart. Names that were looked up this very millisecond are left to the check that
 * follows the commit. */
int db_lock(struct db *db, struct fault *fault)
{
    if (turn_take(&db->turns, TURN_WRITE, fault) == 0 &&
        turn_take(&db->data, TURN_WRITE, fault) == 0 &&
        (db->checked_ms == clock_steady_ms() ? db_check_contents : db_check_files)(db, fault) == 0)
        return 0;
    db_unlock(db);
    return -1;
}

void db_unlock(struct db *db)
{
    turn_release(&db->data, TURN_WRITE);
    turn_release(&db->turns, TURN_WRITE);
}

int db_write(struct db *db, txn_work *work, void *context, struct fault *fault)
{
    sigset_t signals;

    stops_defer(&signals);
    int result = db_lock(db, fault);
    if (result == 0) {
        /* Checked again, as a commit to a file that was removed meanwhile records nothing. */
        result = write_in_turn(db, work, context, fault) < 0 ? -1 : db_check_files(db, fault);
        db_unlock(db);
    }
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    return result;
}

static int open_tables(struct txn *txn, void *flags, struct fault *fault UNUSED)
{
    for (size_t i = 0; i < TABLE_COUNT && !txn->error; i++)
        txn->error =
            mdb_dbi_open(txn->mdb, table_names[i], *(unsigned *)flags, &txn->db->tables[i]);
    return txn->error ? -1 : 0;
}

static int make_tables(struct txn *txn, struct fault *fault)
{
    if ((txn->error = db_remap(txn->db, FIRST_MAP_SIZE)) || txn_begin(txn, 0) ||
        open_tables(txn, &(unsigned){MDB_CREATE}, fault) < 0)
        return -1;
    txn_put_number(txn, "format", STORE_FORMAT);
    txn_put_number(txn, "size", 0);
    txn_put_number(txn, "erased", 0);
    return 0;
}

/* The format is read first, as a later one may have other tables. */
static int find_tables(struct txn *txn, struct fault *fault)
{
    mdb_reader_check(txn->db->env, NULL);
    if (txn_begin(txn, MDB_RDONLY) ||
        (txn->error = mdb_dbi_open(txn->mdb, table_names[TABLE_META], 0, txn->db->tables)))
        return -1;
    return txn_run(txn, open_tables, &(unsigned){0}, fault);
}

static int open_environment(struct db *db, unsigned flags)
{
    AUTO_FREE char *folder = path_join(db->path, STORE_FOLDER);
    bool locks = db->turns.fd >= 0;
    int fd, error;

    if ((error = mdb_env_create(&db->env)) || (error = mdb_env_set_maxdbs(db->env, TABLE_COUNT)) ||
        (error = mdb_env_set_maxreaders(db->env, MAX_READERS)) ||
        (error =
             mdb_env_open(db->env, folder, flags | MDB_NOTLS | (locks ? 0 : MDB_NOLOCK), 0600)) ||
        (error = mdb_env_get_fd(db->env, &fd)) || (error = db_require_file(db, "", db->state)) ||
        (error = db_require_file(db, DATA_FILE, db->data.fd)) ||
        (locks && ((error = db_require_file(db, LOCK_FILE, db->lock)) ||
                   (error = db_require_file(db, TURNS_FILE, db->turns.fd)))))
        return error;
    return fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ? errno : 0; /* LMDB sets it on its other fds */
}

int db_open(struct db *db, unsigned flags, txn_work *first, void *context, struct fault *fault)
{
    struct txn txn = {.db = db, .error = db->turns.fd < 0 ? 0 : db_open_lock_file(db)};

    /* A fresh lock file takes the last commit's id from the data file, where a writer whose lock
     * file was removed may be making one more. */
    if (db->lock >= 0 && !lock_file_in_use(db->lock) && turn_take(&db->data, TURN_WRITE, fault) < 0)
        return -1;
    txn.error = txn.error ? txn.error : open_environment(db, flags);
    turn_release(&db->data, TURN_WRITE);
    int result = txn.error          ? -1
                 : db->pages.commit ? find_tables(&txn, fault)
                                    : make_tables(&txn, fault);

    if (txn_end(&txn, result == 0 && first ? first(&txn, context, fault) : result, fault) == 0)
        return 0;
    mdb_env_close(take_pointer(&db->env));
    return -1;
}

void db_close(struct db *db)
{
    struct fault ignored;

    /* The last to close destroys LMDB's mutexes, which must not cross another's opening. Closing
     * writes to the lock file, so the environment of a damaged store is left to the exit. */
    if (db->env && !db->lost && turn_take(&db->turns, TURN_OPEN, &ignored) == 0 &&
        db_check_files(db, &ignored) == 0) {
        mdb_txn_abort(db->idle);
        mdb_env_close(db->env);
    }
    close_fd(&db->lock);
    close_fd(&db->data.fd);
    turns_close(&db->turns);
    close_fd(&db->state);
    free(db->files);
    free(db->path);
    *db = DB_CLOSED;
}
