/* The store's LMDB environment and its transactions. docs/evidence.md gives the format. */
#pragma once

#include <endian.h>
#include <lmdb.h>

#include "broker/record/lock.h"
#include "broker/record/store.h"

#define STORE_FOLDER "store"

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

enum db_mode {
    DB_WRITE,
    DB_READ,
    DB_READ_COPY,
};

struct db {
    char *path; /* the state folder */
    int folder; /* the store's own */
    struct turns turns;
    MDB_env *env; /* NULL while a reader has found no store */
    MDB_dbi tables[TABLE_COUNT];
    MDB_txn *idle; /* a reader's transaction, reset between uses */
    bool unmapped; /* a change of the map's size failed, and took the map with it */
};

/* A failed operation sets `error` for good and later ones do nothing, so one check at the end does
 * for a series. */
struct txn {
    struct db *db;
    MDB_txn *mdb;
    MDB_cursor *cursors[TABLE_COUNT];
    int error;
    uint64_t size, erased;
    sigset_t signals;
};

/* Returns 0, or -1 with the fault filled in or txn->error set. */
typedef int txn_work(struct txn *txn, void *context, struct fault *fault);

/* `first` runs in the write transaction that makes a new store. Call db_close() even on failure. */
int db_open(struct db *db, const char *state_path, enum db_mode mode, txn_work *first,
            void *context, struct fault *fault);
void db_close(struct db *db);

/* Maps the file anew, as each page that was ever read would otherwise stay resident. */
void db_shed_pages(struct db *db);

int db_read(struct db *db, txn_work *work, void *context, struct fault *fault);
/* One synced commit. The work is done anew if the map had to grow. */
int db_write(struct db *db, txn_work *work, void *context, struct fault *fault);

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
