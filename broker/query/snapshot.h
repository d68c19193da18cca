/* Read transactions, for the code of this folder. */
#pragma once

#include "broker/query/reader.h"
#include "broker/record/db.h"

/* db->env stays NULL if there is no store yet. Call db_close() even on failure. */
int db_open_to_read(struct db *db, const char *state_path, bool copy, struct fault *fault);
int db_read(struct db *db, txn_work *work, void *context, struct fault *fault);

/* Without a store the work is not done. */
int reader_read(struct reader *reader, txn_work *work, void *context, struct fault *fault);
txn_work status_load; /* into a struct store_status */
bool blob_is_whole(MDB_val key, MDB_val value);

/* Deletes the entry that txn_seek() or txn_get() found last. */
static inline void txn_delete_here(struct txn *txn, enum table table)
{
    if (!txn->error)
        txn->error = mdb_cursor_del(txn->cursors[table], 0);
}
