/* Recomputes everything from the records: each leaf, the tree, the indexes and each blob's hash.
 * It works in rounds of one short snapshot each, so it runs beside live brokers and a prune. Helper
 * threads only hash bytes that the snapshot keeps in place; they never call LMDB. */
#include "broker/query/verify.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "broker/query/handover.h"
#include "broker/query/search.h"
#include "broker/record/writer.h"
#include "proto/path.h"

#define BLOB_ROUND_BYTES (32 * MIB)

enum {
    ROUND_BLOCKS = 256,
    MAX_HELPERS = 7,
};

struct block {
    size_t count;
    const uint8_t *hashes[BLOCK_SIZE];
    MDB_val bytes[BLOCK_SIZE];
    size_t edited; /* the place of the first record that does not match its hash, from 1 */
    struct hash root;
    atomic_bool hashed;
};

struct check {
    const struct db *db;
    struct verification *result;
    struct frontier frontier; /* of what was checked so far */
    uint64_t may_erase;       /* as far as a prune record says */
    uint64_t *rotations;      /* the seq of each record of one */
    size_t rotation_count;
    struct arena arena;
    bool done;

    struct block *blocks;
    size_t block_count;
    atomic_size_t next_block;

    struct hash last_blob;
};

static void hash_block(struct block *block)
{
    struct frontier frontier = {0};

    for (size_t i = 0; i < block->count; i++) {
        MDB_val bytes = block->bytes[i];
        if (bytes.mv_data && !block->edited &&
            !hash_equal(tree_leaf(bytes.mv_data, bytes.mv_size), block->hashes[i]))
            block->edited = i + 1;
        frontier_push(&frontier, hash_at(block->hashes[i]), 0);
    }
    block->root = frontier_root(&frontier);
    block->hashed = true;
}

static bool hash_next_block(struct check *check)
{
    size_t next = check->next_block++;

    if (next < check->block_count)
        hash_block(&check->blocks[next]);
    return next < check->block_count;
}

static void *help(void *context)
{
    struct check *check = context;

    db_in_use = check->db;
    while (hash_next_block(check))
        ;
    return NULL;
}

static int gather(struct txn *txn, struct check *check, struct fault *fault)
{
    uint64_t seq = check->frontier.size + 1;

    check->next_block = check->block_count = 0;
    while (check->block_count < ROUND_BLOCKS && seq <= txn->size) {
        struct block *block = &check->blocks[check->block_count++];
        block->hashed = false;
        block->count = block->edited = 0;
        for (; block->count < BLOCK_SIZE && seq <= txn->size; block->count++, seq++)
            if (!txn_leaf(txn, seq, &block->hashes[block->count], &block->bytes[block->count]))
                return fail(fault, "record %" PRIu64 " was removed", seq);
    }
    return 0;
}

static bool lacks_blob(struct txn *txn, ProtobufCBinaryData sha256)
{
    return sha256.len == SHA256_SIZE &&
           !txn_get(txn, TABLE_BLOBS, VALUE(sha256.data, SHA256_SIZE), &(MDB_val){0});
}

static void note_erasures(struct txn *txn, struct check *check, const Record *record)
{
    const Portero__Trigger *trigger = record->trigger;
    const Portero__Prune *prune = record->prune;

    if (lacks_blob(txn, record->request_sha256) ||
        (trigger &&
         (lacks_blob(txn, trigger_snapshot(trigger)) || lacks_blob(txn, trigger->excerpt_sha256))))
        check->result->stripped = record->seq;
    if (prune && prune->records_through > check->may_erase)
        check->may_erase = prune->records_through;
    if (prune && prune->content_through >= check->result->stripped)
        check->result->stripped = 0;
}

static int check_block(struct txn *txn, struct check *check, const struct block *block,
                       struct fault *fault)
{
    uint64_t first = check->frontier.size + 1, last = first + block->count - 1;
    Record *records[BLOCK_SIZE] = {0};
    struct node node;

    if (block->edited)
        return fail(fault, "record %" PRIu64 " was edited", first + block->edited - 1);
    arena_clear(&check->arena);
    for (size_t i = 0; i < block->count; i++) {
        if (!block->bytes[i].mv_data)
            continue;
        const Record *record = records[i] =
            arena_unpack(&check->arena, block->bytes[i].mv_data, block->bytes[i].mv_size);
        if (!record)
            return fail(fault, "record %" PRIu64 " is malformed", first + i);
        if (record->seq != first + i)
            return fail(fault, "records were reordered: %" PRIu64 " is in the place of %" PRIu64,
                        record->seq, first + i);
        note_erasures(txn, check, record);
        if (record->kind == KIND(KEY))
            *APPEND(check->rotations, check->rotation_count) = record->seq;
    }
    if (block->count < BLOCK_SIZE) {
        for (size_t i = 0; i < block->count; i++)
            frontier_push(&check->frontier, hash_at(block->hashes[i]), 0);
        return 0;
    }
    if (!node_get(txn, BLOCK_HEIGHT, first / BLOCK_SIZE, &node) ||
        !hash_equal(block->root, node.hash.bytes))
        return fail(fault, "records %" PRIu64 " to %" PRIu64 " do not match the tree", first, last);
    if (!index_covers(txn, first / BLOCK_SIZE, block->root, records))
        return fail(fault, "an index hides one of the records %" PRIu64 " to %" PRIu64, first,
                    last);
    frontier_push(&check->frontier, block->root, BLOCK_HEIGHT);
    return 0;
}

static int check_blocks(struct txn *txn, struct check *check, struct fault *fault)
{
    pthread_t helpers[MAX_HELPERS];
    size_t count = 0;
    int result = 0;

    while (count < MAX_HELPERS && count + 1 < check->result->threads &&
           count + 1 < check->block_count &&
           pthread_create(&helpers[count], NULL, help, check) == 0)
        count++;
    for (size_t i = 0; i < check->block_count && result == 0; i++) {
        while (!check->blocks[i].hashed)
            if (!hash_next_block(check))
                sched_yield();
        result = check_block(txn, check, &check->blocks[i], fault);
    }
    while (count)
        pthread_join(helpers[--count], NULL);
    return result;
}

static int check_anchor(struct txn *txn, struct verification *result, const struct key_chain *keys,
                        struct fault *fault)
{
    struct checkpoint earlier;
    struct hash root;

    if (key_chain_checkpoint(keys, &earlier, result->checkpoint, fault) < 0)
        return fail(fault, "the given checkpoint does not fit this store: %s", fault->text);
    if (earlier.size > txn->size)
        return fail(fault,
                    "the store was truncated: it has %" PRIu64 " records, the checkpoint %" PRIu64,
                    txn->size, earlier.size);
    if (span_root(txn, (struct span){0, earlier.size}, &root, fault) < 0)
        return -1;
    if (!hash_equal(root, earlier.root.bytes))
        return fail(fault,
                    "the store was rewritten: its first %" PRIu64
                    " records are not those of the checkpoint",
                    earlier.size);
    result->anchored = earlier.size;
    return 0;
}

/* No key may change what came before it, and each record of a rotation has its hand-over. */
static int check_handovers(struct txn *txn, const struct check *check, const struct key_chain *keys,
                           struct fault *fault)
{
    size_t matched = 0;
    struct hash root;

    for (size_t i = 0; i < keys->handovers.count; i++) {
        struct checkpoint last = keys->links[i].last;
        if (last.size < txn->size && span_root(txn, (struct span){0, last.size}, &root, fault) < 0)
            return -1;
        if (last.size >= txn->size || !hash_equal(root, last.root.bytes))
            return fail(fault,
                        "the store was cut or rewritten: its first %" PRIu64
                        " records are not those that an earlier key handed over",
                        last.size);
        matched += matched < check->rotation_count && check->rotations[matched] == last.size + 1;
    }
    return matched == check->rotation_count
               ? 0
               : fail(fault, "the hand-over of record %" PRIu64 " was removed",
                      check->rotations[matched]);
}

static bool has_entries(struct txn *txn, enum table table, uint64_t count)
{
    MDB_stat found;
    return mdb_stat(txn->mdb, txn->db->tables[table], &found) == 0 && found.ms_entries == count;
}

static int check_head(struct txn *txn, struct check *check, struct fault *fault)
{
    struct verification *result = check->result;
    const struct store_status *status = &result->status;
    AUTO_KEY_CHAIN struct key_chain keys = {0};
    struct checkpoint latest;
    struct frontier stored;

    key_chain_load(txn, &keys);
    if (status_load(txn, &result->status, fault) < 0 ||
        key_chain_open(&keys, status->key, fault) < 0)
        return -1;
    if (result->key && !key_chain_has(&keys, result->key))
        return fail(fault, "the store has another key: %s", status->key);
    if (checkpoint_open(&latest, status->checkpoint, &keys.links[keys.handovers.count].key, fault) <
        0)
        return fail(fault, "the store's checkpoint is not valid: %s", fault->text);
    if (latest.size != check->frontier.size)
        return fail(fault, "the store has %" PRIu64 " records, but %" PRIu64 " were signed",
                    check->frontier.size, latest.size);
    if (!hash_equal(frontier_root(&check->frontier), latest.root.bytes))
        return fail(fault, "records were changed: they do not match the signed checkpoint");
    if (!frontier_load(txn, &stored) || !hash_equal(frontier_root(&stored), latest.root.bytes))
        return fail(fault, "the tree's frontier does not match the signed checkpoint");
    if (txn->erased > check->may_erase)
        return fail(fault,
                    "records %" PRIu64 " to %" PRIu64 " were removed, and no prune record says so",
                    check->may_erase + 1, txn->erased);
    if (!has_entries(txn, TABLE_RECORDS, txn->size - txn->erased) ||
        !has_entries(txn, TABLE_ERASED, txn->erased))
        return fail(fault, "the store holds records that no checkpoint covers");
    if (check_handovers(txn, check, &keys, fault) < 0)
        return -1;
    return result->checkpoint ? check_anchor(txn, result, &keys, fault) : 0;
}

static int check_round(struct txn *txn, void *context, struct fault *fault)
{
    struct check *check = context;

    check->db = txn->db;
    if (gather(txn, check, fault) < 0 || check_blocks(txn, check, fault) < 0)
        return -1;
    check->done = check->frontier.size >= txn->size;
    return check->done ? check_head(txn, check, fault) : 0;
}

static int check_blobs(struct txn *txn, void *context, struct fault *fault)
{
    struct check *check = context;
    MDB_val key = VALUE(check->last_blob.bytes, SHA256_SIZE), value;
    bool found = txn_seek(txn, TABLE_BLOBS, MDB_SET_RANGE, &key, &value);
    char name[2 * SHA256_SIZE + 1];

    for (size_t bytes = 0; found; found = txn_seek(txn, TABLE_BLOBS, MDB_NEXT, &key, &value)) {
        if (key.mv_size != SHA256_SIZE)
            return fail(fault, "a blob has a malformed name");
        check->last_blob = hash_at(key.mv_data);
        if (bytes > BLOB_ROUND_BYTES)
            return 0;
        if (!blob_is_whole(key, value))
            return fail(fault, "the content named %s was edited",
                        sodium_bin2hex(name, sizeof(name), key.mv_data, SHA256_SIZE));
        bytes += value.mv_size + KIB;
        check->result->blobs++;
    }
    check->done = true;
    return 0;
}

int store_verify(struct reader *reader, struct verification *verification, struct fault *fault)
{
    AUTO_FREE struct block *blocks = xcalloc(ROUND_BLOCKS, sizeof(*blocks));
    struct check check = {.result = verification, .blocks = blocks};
    int result = reader_status(reader, &verification->status, fault);

    if (result == 0 && !*verification->status.checkpoint)
        return fail(fault, "there is no store in %s", reader_path(reader));
    verification->blobs = verification->stripped = 0;
    while (result == 0 && !check.done)
        result = reader_read(reader, check_round, &check, fault);
    for (check.done = false; result == 0 && !check.done;)
        result = reader_read(reader, check_blobs, &check, fault);
    arena_free(&check.arena);
    free(check.rotations);
    return result;
}

bool key_file_holds(int file, const char *key)
{
    struct signer signer;
    bool found = sodium_init() >= 0 && signer_load(&signer, file, key);

    sodium_memzero(&signer, sizeof(signer));
    return found;
}

int store_check_own_key(struct reader *reader, struct verification *verification,
                        struct fault *fault)
{
    AUTO_FREE char *path = path_join(reader_path(reader), SIGNING_KEY_FILE);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct store_status before = verification->status, now;

    verification->spare_key = lseek(file, 0, SEEK_END) == 2 * TYPED_KEY_SIZE;
    if (verification->key || !key_file_holds(file, NULL))
        return 0;
    for (; !key_file_holds(file, before.key); before = now) { /* it may have been rotated since */
        if (reader_status(reader, &now, fault) < 0)
            return -1;
        if (equal(now.key, before.key))
            return fail(fault, "the store was not signed by its " SIGNING_KEY_FILE
                               "; " RESTORE_OR_BEGIN_ANEW);
    }
    return 0;
}
