/* Operations within a transaction. */
#include "broker/record/db.h"

static bool found(struct txn *txn, int result)
{
    if (result != MDB_NOTFOUND)
        txn->error = result;
    return result == 0;
}

static MDB_cursor *cursor_of(struct txn *txn, enum table table)
{
    if (!txn->error && !txn->cursors[table])
        txn->error = mdb_cursor_open(txn->mdb, txn->db->tables[table], &txn->cursors[table]);
    return txn->error ? NULL : txn->cursors[table];
}

bool txn_seek(struct txn *txn, enum table table, MDB_cursor_op to, MDB_val *key, MDB_val *value)
{
    MDB_cursor *cursor = cursor_of(txn, table);
    return cursor && found(txn, mdb_cursor_get(cursor, key, value, to));
}

bool txn_get(struct txn *txn, enum table table, MDB_val key, MDB_val *value)
{
    /* Through the cursor, which finds a neighbour of the last key without a descent. */
    return txn_seek(txn, table, MDB_SET, &key, value);
}

uint8_t *txn_reserve(struct txn *txn, enum table table, MDB_val key, size_t size, unsigned flags)
{
    MDB_cursor *cursor = cursor_of(txn, table);
    MDB_val value = {.mv_size = size};

    if (!cursor)
        return NULL;
    int result = mdb_cursor_put(cursor, &key, &value, flags | MDB_RESERVE);
    if (result != MDB_KEYEXIST || !(flags & MDB_NOOVERWRITE))
        txn->error = result;
    return result == 0 ? value.mv_data : NULL;
}

void txn_put(struct txn *txn, enum table table, MDB_val key, MDB_val value, unsigned flags)
{
    uint8_t *room = txn_reserve(txn, table, key, value.mv_size, flags);
    if (room)
        memcpy(room, value.mv_data, value.mv_size);
}

void txn_put_number(struct txn *txn, const char *name, uint64_t number)
{
    txn_put(txn, TABLE_META, TEXT_VALUE(name), NUMBER_KEY(number), 0);
}

bool txn_get_text(struct txn *txn, const char *name, char *text, size_t size)
{
    MDB_val value;

    if (!txn_get(txn, TABLE_META, TEXT_VALUE(name), &value) || value.mv_size >= size) {
        txn->error = txn->error ? txn->error : MDB_CORRUPTED;
        return false;
    }
    memcpy(text, value.mv_data, value.mv_size);
    text[value.mv_size] = '\0';
    return true;
}

uint64_t txn_table_bytes(struct txn *txn, enum table table)
{
    MDB_stat pages;

    if (txn->error || (txn->error = mdb_stat(txn->mdb, txn->db->tables[table], &pages)))
        return 0;
    return (pages.ms_branch_pages + pages.ms_leaf_pages + pages.ms_overflow_pages) * pages.ms_psize;
}

uint64_t txn_bytes(struct txn *txn)
{
    uint64_t bytes = 0;

    for (enum table table = 0; table < TABLE_COUNT; table++)
        bytes += txn_table_bytes(txn, table);
    return bytes;
}

bool txn_leaf(struct txn *txn, uint64_t seq, const uint8_t **hash, MDB_val *bytes)
{
    bool erased = seq <= txn->erased;
    MDB_val value;

    if (!txn_get(txn, erased ? TABLE_ERASED : TABLE_RECORDS, NUMBER_KEY(seq), &value) ||
        value.mv_size < SHA256_SIZE)
        return false;
    *hash = value.mv_data;
    *bytes = erased ? VALUE(NULL, 0) : VALUE(*hash + SHA256_SIZE, value.mv_size - SHA256_SIZE);
    return true;
}
