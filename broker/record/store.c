/* Appending. It signs only on top of a tree that the same key signed, so that a change made
 * without the key never gains a signature. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "broker/record/allowance.h"
#include "broker/record/index.h"
#include "broker/record/writer.h"
#include "proto/places.h"

#define DRAFT_KEY_FILE SIGNING_KEY_FILE ".new"
#define RESERVE_SIZE (4 * MIB)

enum {
    SHED_EVERY = 2048 /* records */
};

struct batch {
    struct store *store;
    Record *const *records;
    size_t record_count;
    const struct blob *blobs;
    size_t blob_count;

    /* What the store becomes, once the commit holds. */
    struct frontier frontier;
    char run[sizeof(((struct store *)0)->run)];
    uint64_t ordinal;
};

bool frontier_load(struct txn *txn, struct frontier *frontier)
{
    MDB_val value;

    frontier->size = txn->size;
    frontier->count = (size_t)__builtin_popcountll(txn->size);
    if (!txn_get(txn, TABLE_META, TEXT_VALUE("frontier"), &value) ||
        value.mv_size != frontier->count * SHA256_SIZE)
        return false;
    memcpy(frontier->roots, value.mv_data, value.mv_size);
    return true;
}

static void sign(const struct store *store, const struct frontier *frontier, char *text)
{
    char root[2 * SHA256_SIZE];

    sodium_bin2base64(root, sizeof(root), frontier_root(frontier).bytes, SHA256_SIZE,
                      sodium_base64_VARIANT_ORIGINAL);
    snprintf(text, CHECKPOINT_TEXT_SIZE - SIGNATURE_LINE_SIZE, "%s\n%" PRIu64 "\n%s\n\n",
             store->signer->verifier.name, frontier->size, root);
    note_sign(store->signer, text, strlen(text) - 1);
}

static void save_head(struct txn *txn, const struct store *store, const struct frontier *frontier)
{
    char checkpoint[CHECKPOINT_TEXT_SIZE];

    sign(store, frontier, checkpoint);
    txn_put(txn, TABLE_META, TEXT_VALUE("checkpoint"), TEXT_VALUE(checkpoint), 0);
    txn_put(txn, TABLE_META, TEXT_VALUE("frontier"),
            VALUE(frontier->roots, frontier->count * SHA256_SIZE), 0);
    txn_put_number(txn, "size", frontier->size);
}

static bool load_head(struct txn *txn, const struct store *store, struct frontier *frontier)
{
    char stored[CHECKPOINT_TEXT_SIZE] = "", expected[CHECKPOINT_TEXT_SIZE] = "";

    if (!frontier_load(txn, frontier) || frontier->size < store->frontier.size)
        return false;
    if (frontier->size && frontier->size == store->frontier.size)
        return !memcmp(frontier->roots, store->frontier.roots, frontier->count * SHA256_SIZE);
    /* Ed25519 is deterministic, and signing again costs a third of verifying. */
    sign(store, frontier, expected);
    return txn_get_text(txn, "checkpoint", stored, sizeof(stored)) &&
           sodium_memcmp(stored, expected, sizeof(stored)) == 0;
}

static int bad_key(const struct db *db, const char *how, struct fault *fault)
{
    return fail(fault, "%s/" SIGNING_KEY_FILE " is %s; " RESTORE_OR_BEGIN_ANEW, db->path, how);
}

int store_match_key(struct txn *txn, void *context, struct fault *fault)
{
    const struct store *store = context;
    const char *key = store->signer->verifier.text;
    char stored[KEY_TEXT_SIZE];

    if (!txn->db->pages.commit) {
        txn_put(txn, TABLE_META, TEXT_VALUE("key"), TEXT_VALUE(key), 0);
        save_head(txn, store, &(struct frontier){0});
    }
    return !txn_get_text(txn, "key", stored, sizeof(stored)) || equal(key, stored) ||
                   signer_load(store->signer, store->key_file, stored)
               ? 0
               : bad_key(txn->db, "not the key of the store beside it", fault);
}

void reserve_make(const struct db *db)
{
    AUTO_CLOSE int fd = openat(db->state, RESERVE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct statvfs disk;

    if (fd < 0 || fstatvfs(fd, &disk) < 0)
        return;
    uint64_t spare = (uint64_t)disk.f_bavail * disk.f_frsize / 2;
    posix_fallocate(fd, 0, (off_t)(spare < RESERVE_SIZE ? spare : RESERVE_SIZE));
}

/* A new key is a draft until the store's first commit is on disk. So a draft marks a first use that
 * was interrupted, while a key without a store means that the store was lost. */
static int open_in_turn(struct store *store, int state, int folder, struct fault *fault)
{
    struct db *db = &store->db;
    const char *damage = pages_check(db->data.fd, &db->pages);
    bool has_key = db_has_file(db, SIGNING_KEY_FILE);
    bool has_draft = !has_key && db_has_file(db, DRAFT_KEY_FILE);
    bool is_new = !has_key && !db->pages.commit &&
                  (!damage || (has_draft && lseek(db->data.fd, 0, SEEK_END) < 2 * getpagesize()));

    if (!is_new && (damage || !db->pages.commit))
        return db_damaged(db, damage ? damage : "data.mdb is empty", fault);
    if (is_new && (ftruncate(db->data.fd, 0) < 0 || signer_create(state, DRAFT_KEY_FILE) < 0 ||
                   (unlinkat(state, LOCK_FILE, 0) < 0 && errno != ENOENT)))
        return db_explain(db, errno, fault);
    store->key_file = openat(state, has_key ? SIGNING_KEY_FILE : DRAFT_KEY_FILE,
                             O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (store->key_file < 0 || !(store->signer = sodium_malloc(sizeof(*store->signer))))
        return errno == ENOENT ? bad_key(db, "missing", fault) : db_explain(db, errno, fault);
    if (!signer_load(store->signer, store->key_file, NULL))
        return bad_key(db, "damaged", fault);
    if (db_open(db, 0, store_match_key, store, fault) < 0)
        return -1;
    if (!has_key &&
        (fsync(folder) < 0 || renameat(state, DRAFT_KEY_FILE, state, SIGNING_KEY_FILE) < 0 ||
         fsync(state) < 0))
        return db_explain(db, errno, fault);
    int error = db_require_file(db, SIGNING_KEY_FILE, store->key_file);
    db->files[db->file_count - 1].identity.size = TYPED_KEY_SIZE; /* as a rotation leaves it */
    return error ? db_explain(db, error, fault) : 0;
}

static int open_parts(struct store *store, const char *state_path, struct fault *fault)
{
    struct db *db = &store->db;
    AUTO_CLOSE int state = place_open_state(state_path, fault);
    AUTO_CLOSE int folder = state < 0 || db_find(db, state_path, false, fault) < 0
                                ? -1
                                : place_open_folder(state, STORE_FOLDER, fault);

    if (folder < 0)
        return -1;
    if (sodium_init() < 0 || turns_open(&db->turns, state, true) < 0 ||
        (db->data.fd = openat(state, DATA_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return db_explain(db, errno, fault);
    if (turn_take(&db->turns, TURN_OPEN, fault) < 0)
        return -1;
    int result = open_in_turn(store, state, folder, fault);
    turn_release(&db->turns, TURN_OPEN);
    if (result < 0 || db_has_file(db, RESERVE_FILE))
        return result;
    reserve_make(db);
    /* It is new or was restored, so its folder's name may not be on disk yet. */
    return fsync(state) < 0 ? db_explain(db, errno, fault) : 0;
}

struct store *store_open(const char *state_path, struct fault *fault)
{
    struct store *store = xcalloc(1, sizeof(*store));

    *store = (struct store){.db = DB_CLOSED, .key_file = -1};
    if (open_parts(store, state_path, fault) == 0)
        return store;
    store_close(store);
    return NULL;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    db_close(&store->db);
    close_fd(&store->key_file);
    sodium_free(store->signer);
    free(store);
}

static void number_record(struct batch *batch, Record *record)
{
    const char *run = record->run ? record->run : "";

    if (record->kind == KIND(START) && strlen(run) < sizeof(batch->run)) {
        memcpy(batch->run, run, strlen(run) + 1);
        batch->ordinal = 0;
    }
    record->v = STORE_FORMAT;
    record->seq = batch->frontier.size + 1;
    record->ordinal = *run && equal(run, batch->run) ? ++batch->ordinal : 0;
}

static void add_record(struct txn *txn, struct frontier *frontier, Record *const *batch, size_t at)
{
    const Record *record = batch[at];
    size_t size = portero__record__get_packed_size(record);
    uint8_t *room =
        txn_reserve(txn, TABLE_RECORDS, NUMBER_KEY(record->seq), SHA256_SIZE + size, MDB_APPEND);

    if (!room)
        return;
    portero__record__pack(record, room + SHA256_SIZE);
    struct hash hash = tree_leaf(room + SHA256_SIZE, size);
    memcpy(room, hash.bytes, SHA256_SIZE);

    if (record->seq % BLOCK_SIZE == 0) {
        struct hash block = hash;
        for (size_t i = 1; i <= BLOCK_HEIGHT; i++)
            block = tree_parent(frontier->roots[frontier->count - i], block);
        index_seal(txn, record->seq / BLOCK_SIZE - 1, block, batch, at + 1);
    }
    frontier_push(frontier, hash, 0);
}

static void add_blob(struct txn *txn, const struct blob *blob)
{
    uint8_t *room = txn_reserve(txn, TABLE_BLOBS, VALUE(blob->sha256, SHA256_SIZE),
                                8 + blob->length, MDB_NOOVERWRITE);
    if (room)
        number_put(room, txn->size + 1);
    if (room && blob->length)
        memcpy(room + 8, blob->bytes, blob->length);
}

static int add_batch(struct txn *txn, void *context, struct fault *fault)
{
    struct batch *batch = context;
    const struct store *store = batch->store;

    if (store_match_key(txn, batch->store, fault) < 0 || !load_head(txn, store, &batch->frontier))
        return db_damaged(txn->db, "it was changed without its key, or put back while in use",
                          fault);
    /* A run that was let in may always record its end. */
    bool ends = batch->record_count && batch->records[batch->record_count - 1]->kind == KIND(END);
    if ((!ends && allowance_check(txn, fault) < 0) ||
        (store->hand_over && store->hand_over(txn, batch->store, fault) < 0))
        return -1;
    uint64_t mark = allowance_mark(txn);
    memcpy(batch->run, store->run, sizeof(batch->run));
    batch->ordinal = store->ordinal;
    for (size_t i = 0; i < batch->blob_count; i++)
        add_blob(txn, &batch->blobs[i]);
    for (size_t i = 0; i < batch->record_count && !txn->error; i++) {
        number_record(batch, batch->records[i]);
        add_record(txn, &batch->frontier, batch->records, i);
    }
    allowance_charge(txn, mark, batch->record_count);
    save_head(txn, store, &batch->frontier);
    return 0;
}

int store_append(struct store *store, Record *const *records, size_t record_count,
                 const struct blob *blobs, size_t blob_count, struct fault *fault)
{
    struct batch batch = {.store = store,
                          .records = records,
                          .record_count = record_count,
                          .blobs = blobs,
                          .blob_count = blob_count};

    if (store->db.lost || db_write(&store->db, add_batch, &batch, &store->failure) < 0) {
        *fault = store->failure;
        fault->code = store->db.lost ? ESTALE : fault->code;
        return -1;
    }
    if (!store->frontier.size)
        store->shed_at = batch.frontier.size;
    store->frontier = batch.frontier;
    memcpy(store->run, batch.run, sizeof(store->run));
    store->ordinal = batch.ordinal;
    if (store->frontier.size - store->shed_at >= SHED_EVERY) {
        store->shed_at = store->frontier.size;
        db_remap(&store->db, 0); /* each page that was ever read would stay resident */
    }
    return 0;
}
