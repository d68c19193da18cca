/* The store's LMDB environment and its transactions. docs/evidence.md gives the format. */
#pragma once

#include <endian.h>
#include <lmdb.h>

#include "broker/record/lock.h"
#include "broker/record/pages.h"
#include "broker/record/store.h"

#define STORE_FOLDER "store"
#define DATA_FILE STORE_FOLDER "/data.mdb"
#define LOCK_FILE STORE_FOLDER "/lock.mdb"
#define SIGNING_KEY_FILE "signing.key"
#define RESTORE_OR_BEGIN_ANEW                                                     \
    "restore it from a backup, or begin a new store by moving both " STORE_FOLDER \
    " and " SIGNING_KEY_FILE " into another folder"
#define STALE_LOCK_FILE (MDB_KEYEXIST - 1) /* an error below all of LMDB's */

enum table {
    TABLE_META,    /* format, key, size, erased, frontier, checkpoint */
    TABLE_RECORDS, /* seq: leaf hash, record */
    TABLE_ERASED,  /* seq: leaf hash */
    TABLE_NODES,   /* height and index: hash, earliest and latest time; also grams by group */
    TABLE_TERMS,   /* term, block: a bit for each record */
    TABLE_GRAMS,   /* block: a Bloom filter over its args */
    TABLE_BLOBS,   /* hash: the seq that was next when it came, bytes */
    TABLE_COUNT,
};

struct required_file {
    char name[48]; /* within the state folder; "" for that folder itself */
    struct identity {
        uint64_t device, inode, size;
    } identity;
};

struct db {
    char *path; /* the state folder */
    int state;
    int lock; /* kept open, as closing any descriptor of it would drop LMDB's locks */
    struct turns turns, data;
    struct required_file *files;
    size_t file_count;
    struct pages pages; /* as last checked */
    int64_t checked_ms; /* when its files were last found in place */
    MDB_env *env;       /* NULL while a reader has found no store */
    MDB_dbi tables[TABLE_COUNT];
    MDB_txn *idle; /* a reader's transaction, reset between uses */
    bool unmapped; /* a change of the map's size failed, and took the map with it */
    bool lost;     /* it was found damaged, removed or replaced */
};

#define DB_CLOSED ((struct db){.state = -1, .lock = -1, .turns.fd = -1, .data.fd = -1})

/* The store whose map this thread is reading, for store_explain_crashes(). */
extern _Thread_local const struct db *db_in_use;

/* A failed operation sets `error` for good and later ones do nothing, so one check at the end does
 * for a series. */
struct txn {
    struct db *db;
    MDB_txn *mdb;
    MDB_cursor *cursors[TABLE_COUNT];
    int error;
    uint64_t size, erased;
};

/* Returns 0, or -1 with the fault filled in or txn->error set. */
typedef int txn_work(struct txn *txn, void *context, struct fault *fault);

/* Begins a handle, and changes nothing on disk. 1 if there is a data file, 0 if there never was. A
 * `copy` is not held against a signing key. Call db_close() even on failure. */
int db_find(struct db *db, const char *state_path, bool copy, struct fault *fault);
bool db_has_file(const struct db *db, const char *name);
bool lock_file_in_use(int fd);
/* These two return 0 or an error for db_explain(). `fd` is the file, or -1 if it is not open. */
int db_open_lock_file(struct db *db);
int db_require_file(struct db *db, const char *name, int fd);
/* Fail unless the files are safe to map; the first, also unless each is still in its place. */
int db_check_files(struct db *db, struct fault *fault);
int db_check_contents(struct db *db, struct fault *fault);
/* Both fill in the fault and return -1. `error` is an errno or LMDB's. */
int db_explain(struct db *db, int error, struct fault *fault);
int db_damaged(struct db *db, const char *how, struct fault *fault);

/* Within TURN_OPEN, after pages_check(). `first` runs in the transaction that finds the tables or,
 * if there was no commit yet, makes them. */
int db_open(struct db *db, unsigned flags, txn_work *first, void *context, struct fault *fault);
void db_close(struct db *db);
int db_remap(struct db *db, size_t size); /* 0 keeps the size */

int db_lock(struct db *db, struct fault *fault); /* against other writers */
void db_unlock(struct db *db);
/* One synced commit. The work is done anew if the map had to grow. */
int db_write(struct db *db, txn_work *work, void *context, struct fault *fault);

int txn_begin(struct txn *txn, unsigned flags); /* returns txn->error; call txn_end() either way */
int txn_run(struct txn *txn, txn_work *work, void *context, struct fault *fault);
int txn_end(struct txn *txn, int result, struct fault *fault); /* commits if `result` is 0 */

/* Values point into the map, and last until the transaction ends or writes. */
bool txn_get(struct txn *txn, enum table table, MDB_val key, MDB_val *value);
bool txn_seek(struct txn *txn, enum table table, MDB_cursor_op to, MDB_val *key, MDB_val *value);
/* Room for the value, or NULL. With MDB_NOOVERWRITE a key that exists is no error. */
uint8_t *txn_reserve(struct txn *txn, enum table table, MDB_val key, size_t size, unsigned flags);
void txn_put(struct txn *txn, enum table table, MDB_val key, MDB_val value, unsigned flags);
void txn_put_number(struct txn *txn, const char *name, uint64_t number);
bool txn_get_text(struct txn *txn, const char *name, char *text, size_t size);
uint64_t txn_table_bytes(struct txn *txn, enum table table);
uint64_t txn_bytes(struct txn *txn); /* in use */

/* The stored hash and bytes of a record; no bytes if it was erased. False if neither is there. */
bool txn_leaf(struct txn *txn, uint64_t seq, const uint8_t **hash, MDB_val *bytes);

#define VALUE(pointer, size) ((MDB_val){(size), (void *)(pointer)})
#define TEXT_VALUE(text) VALUE(text, strlen(text))
#define NUMBER_KEY(number) VALUE(&(uint64_t){htobe64(number)}, 8)

static inline uint64_t number_at(const void *bytes)
{
    uint64_t number;
    memcpy(&number, bytes, sizeof(number));
    return be64toh(number);
}

static inline void number_put(void *bytes, uint64_t number)
{
    memcpy(bytes, &(uint64_t){htobe64(number)}, sizeof(number));
}
