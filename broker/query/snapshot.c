/* Opening a store to read it, and read transactions. Where the folder is read-only, or is a copy,
 * it is read without locks, and a commit by another process is an error. */
#include "broker/query/snapshot.h"

#include <fcntl.h>

/* A store that a process has open is no copy, and is only safe to read under its locks. */
static bool is_in_use(const struct db *db)
{
    AUTO_CLOSE int lock = openat(db->state, LOCK_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return lock_file_in_use(lock);
}

static int open_in_turn(struct db *db, bool copy, struct fault *fault)
{
    const char *damage = pages_check(db->data.fd, &db->pages);

    if (damage)
        return db_damaged(db, damage, fault);
    if (!db->pages.commit) {
        bool had_records = !copy && db->turns.fd >= 0 && db_has_file(db, SIGNING_KEY_FILE);
        return had_records ? db_damaged(db, "data.mdb is empty", fault) : 0;
    }
    if (db_open(db, MDB_RDONLY, NULL, NULL, fault) < 0)
        return -1;
    /* A reader claims its slot now, within the turn, and keeps it. */
    struct txn txn = {.db = db};
    txn_begin(&txn, MDB_RDONLY);
    db->idle = txn.mdb;
    return txn_end(&txn, 0, fault);
}

int db_open_to_read(struct db *db, const char *state_path, bool copy, struct fault *fault)
{
    int result = db_find(db, state_path, copy, fault);

    if (result <= 0)
        return result;
    db->data.read_only = true;
    if ((db->data.fd = openat(db->state, DATA_FILE, O_RDONLY | O_CLOEXEC)) < 0)
        return db_explain(db, errno, fault);
    if (!copy || is_in_use(db))
        turns_open(&db->turns, db->state, false);
    if (turn_take(&db->turns, TURN_OPEN, fault) < 0)
        return -1;
    result = open_in_turn(db, copy, fault);
    turn_release(&db->turns, TURN_OPEN);
    return result;
}

/* Without locks, a writer may reuse the pages of a snapshot that is two commits old. */
static bool is_overtaken(struct txn *txn)
{
    MDB_envinfo info;
    return txn->db->turns.fd < 0 && mdb_env_info(txn->db->env, &info) == 0 &&
           info.me_last_txnid > mdb_txn_id(txn->mdb) + 1;
}

/* At most once a millisecond, as a query is many short transactions. */
static int check_files(struct db *db, struct fault *fault)
{
    return db->checked_ms == clock_steady_ms() ? 0 : db_check_files(db, fault);
}

int db_read(struct db *db, txn_work *work, void *context, struct fault *fault)
{
    struct txn txn = {.db = db};
    sigset_t signals;

    if (check_files(db, fault) < 0)
        return -1;
    stops_defer(&signals); /* a snapshot that is held makes the file swell */
    int result = txn_begin(&txn, MDB_RDONLY) ? -1 : txn_run(&txn, work, context, fault);
    if (txn.mdb && is_overtaken(&txn)) {
        txn.error = 0;
        result = fail(fault, "%s changed while it was read; read a copy of it", db->path);
    }
    result = txn_end(&txn, result, fault);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    return result;
}
