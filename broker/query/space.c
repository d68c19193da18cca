/* LMDB never shrinks its file and leaves freed pages as they were, so pruning punches holes in
 * their place. */
#include "broker/query/space.h"

#include <fcntl.h>

#include "broker/query/snapshot.h"
#include "broker/query/wipe.h"
#include "broker/record/writer.h"

enum {
    FREE_TABLE = 0, /* LMDB's own: a transaction's id, and the pages that it freed */
    LISTS_AT_ONCE = 32,
};

void reserve_release(const struct db *db)
{
    AUTO_CLOSE UNUSED int fd = openat(db->state, RESERVE_FILE, O_WRONLY | O_TRUNC | O_CLOEXEC);
}

struct sweep {
    size_t next; /* the first transaction whose pages are yet to go */
    size_t oldest;
    bool done;
};

/* A line of mdb_reader_list(): pid, thread, and the snapshot's id or a dash. */
static int note_reader(const char *line, void *context)
{
    struct sweep *sweep = context;
    const char *last = strrchr(line, ' ');
    size_t id = last ? strtoull(last, NULL, 10) : 0;

    if (id && id < sweep->oldest)
        sweep->oldest = id;
    return 0;
}

static size_t word_at(MDB_val value, size_t index)
{
    size_t word;
    memcpy(&word, (uint8_t *)value.mv_data + index * sizeof(word), sizeof(word));
    return word;
}

/* A list is a count, then page numbers, highest first. */
static void punch(int fd, size_t page_size, MDB_val list)
{
    size_t count = list.mv_size < sizeof(size_t) ? 0 : word_at(list, 0);

    for (size_t i = 1, run = 1; i <= count && count < list.mv_size / sizeof(size_t); i++, run++) {
        if (i < count && word_at(list, i + 1) + 1 == word_at(list, i))
            continue;
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(word_at(list, i) * page_size), (off_t)(run * page_size));
        run = 0;
    }
}

/* Only pages that LMDB itself would now write over: freed before every snapshot still in use. */
static int sweep_some(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct sweep *sweep = context;
    MDB_val key = VALUE(&sweep->next, sizeof(sweep->next)), list;
    MDB_cursor *cursor;
    MDB_stat pages;
    int fd;

    sweep->oldest = mdb_txn_id(txn->mdb);
    mdb_reader_list(txn->db->env, note_reader, sweep);
    if ((txn->error = mdb_env_get_fd(txn->db->env, &fd)) ||
        (txn->error = mdb_env_stat(txn->db->env, &pages)) ||
        (txn->error = mdb_cursor_open(txn->mdb, FREE_TABLE, &cursor)))
        return -1;
    for (size_t i = 0; i < LISTS_AT_ONCE && !sweep->done; i++) {
        sweep->done = mdb_cursor_get(cursor, &key, &list, i ? MDB_NEXT : MDB_SET_RANGE) != 0 ||
                      word_at(key, 0) >= sweep->oldest;
        if (!sweep->done) {
            punch(fd, pages.ms_psize, list);
            sweep->next = word_at(key, 0) + 1;
        }
    }
    mdb_cursor_close(cursor);
    return 0;
}

static int touch(struct txn *txn, void *context UNUSED, struct fault *fault UNUSED)
{
    txn_put_number(txn, "erased", txn->erased);
    return 0;
}

int space_return(struct db *db, struct fault *fault)
{
    struct sweep sweep = {0};
    /* The commit makes the last erasure's pages count as free, and writes a few of its own. */
    int result = db_read(db, wipe_unused, &(unsigned){MAX_DEPTH}, fault) < 0 ||
                         db_write(db, touch, NULL, fault) < 0
                     ? -1
                     : db_read(db, wipe_unused, &(unsigned){1}, fault);

    while (result == 0 && !sweep.done && (result = db_lock(db, fault)) == 0) {
        result = db_read(db, sweep_some, &sweep, fault);
        db_unlock(db);
    }
    return result;
}
