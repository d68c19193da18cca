/* Queries. Each step copies the matches of one block out of a short transaction, and only then
 * shows them, so a slow consumer holds nothing that a writer needs. */
#include <inttypes.h>
#include <sys/stat.h>

#include "broker/query/held.h"
#include "broker/query/owners.h"
#include "broker/query/remote.h"
#include "broker/query/search.h"
#include "proto/path.h"

struct reader {
    struct db db;
    bool remote;       /* the system's store, through the daemon */
    struct held *held; /* a bundle */
};

static bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

/* People name the database, its folder or an exported bundle. */
static void explain_no_copy(const char *path, struct fault *fault)
{
    AUTO_FREE char *inner = path_join(path, "data.mdb");
    AUTO_FREE char *data = realpath(is_file(path) ? path : inner, NULL);

    if (data && ends_with(data, "/" STORE_FOLDER "/data.mdb")) {
        AUTO_FREE char *folder = path_parent(data);
        AUTO_FREE char *state = path_parent(folder);
        fault_set(fault, 0, "%s is only part of a state folder; use --store %s", path, state);
    } else if (data && (ends_with(data, ".mdb") || !is_file(path))) {
        fault_set(fault, 0,
                  "%s is no state folder; copy %s to DIR/" STORE_FOLDER
                  "/data.mdb, and use --store DIR",
                  path, data);
    } else if (data) {
        fault_set(fault, 0,
                  "%s is a file, and this takes a copy of a state folder; `portero report "
                  "--store FILE` makes a page of a bundle",
                  path);
    } else {
        fault_set(fault, 0, "%s has no " STORE_FOLDER "/data.mdb; name a copy of a state folder",
                  path);
    }
}

struct reader *reader_open(const char *state_path, bool copy, struct fault *fault)
{
    AUTO_READER struct reader *reader = xcalloc(1, sizeof(*reader));

    if (!copy && remote_in_use()) {
        reader->db = DB_CLOSED;
        reader->db.path = xstrdup(remote_greeting()->state);
        reader->remote = true;
        return take_pointer(&reader);
    }
    store_explain_crashes(1);
    int result = db_open_to_read(&reader->db, state_path, copy, fault);
    if (copy && (result < 0 ? is_file(state_path) : !reader->db.env)) {
        explain_no_copy(state_path, fault);
        return NULL;
    }
    return result < 0 ? NULL : take_pointer(&reader);
}

struct reader *reader_of_held(struct held *held, const char *path)
{
    struct reader *reader = xcalloc(1, sizeof(*reader));

    *reader = (struct reader){.db = DB_CLOSED, .held = held};
    reader->db.path = xstrdup(path);
    return reader;
}

bool reader_is_bundle(const struct reader *reader)
{
    return reader->held;
}

void reader_close(struct reader **reader)
{
    if (*reader) {
        db_close(&(*reader)->db);
        held_free(&(*reader)->held);
    }
    free(take_pointer(reader));
}

const char *reader_path(const struct reader *reader)
{
    return reader->db.path;
}

int reader_read(struct reader *reader, txn_work *work, void *context, struct fault *fault)
{
    if (reader->held)
        return fail(fault, "%s is a bundle, and this needs the store itself", reader->db.path);
    if (!reader->db.env) {
        AUTO_FREE char *path = xstrdup(reader->db.path);
        db_close(&reader->db);
        if (db_open_to_read(&reader->db, path, false, fault) < 0)
            return -1;
    }
    return reader->db.env ? db_read(&reader->db, work, context, fault) : 0;
}

int status_load(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct store_status *status = context;

    *status = (struct store_status){.size = txn->size, .erased = txn->erased};
    status->bytes = txn_bytes(txn);
    txn_get_text(txn, "key", status->key, sizeof(status->key));
    txn_get_text(txn, "checkpoint", status->checkpoint, sizeof(status->checkpoint));
    return txn->error ? -1 : 0;
}

int reader_status(struct reader *reader, struct store_status *status, struct fault *fault)
{
    *status = reader->held ? *held_status(reader->held) : (struct store_status){0};
    if (reader->held)
        return 0;
    return reader->remote ? remote_status(status, fault)
                          : reader_read(reader, status_load, status, fault);
}

static int damaged(uint64_t seq, struct fault *fault)
{
    return fail(fault, "record %" PRIu64 " is missing or damaged; run `portero verify`", seq);
}

struct search {
    const struct query *query;
    uint64_t low, high; /* the seqs that are left, both included */
    uint64_t wanted;
    bool more;
    struct arena arena;
    Record *found[BLOCK_SIZE];
    size_t count;
};

static int search_block(struct txn *txn, void *context, struct fault *fault)
{
    struct search *search = context;
    bool backwards = search->query->newest_first;
    struct bits candidates;

    search->low = search->low > txn->erased ? search->low : txn->erased + 1;
    search->high = search->high < txn->size ? search->high : txn->size;
    uint64_t first = (search->low - 1) / BLOCK_SIZE, last = (search->high - 1) / BLOCK_SIZE;
    uint64_t block = backwards ? last : first;
    if (search->low > search->high ||
        !index_next(txn, search->query, &block, backwards ? first : last, &candidates))
        return 0;

    for (size_t step = 0; step < BLOCK_SIZE && search->count < search->wanted; step++) {
        size_t place = backwards ? BLOCK_SIZE - 1 - step : step;
        uint64_t seq = block * BLOCK_SIZE + place + 1;
        const uint8_t *hash;
        MDB_val bytes;
        Record *record;

        if (seq < search->low || seq > search->high || !bit_is_set(candidates.bytes, place))
            continue;
        if (!txn_leaf(txn, seq, &hash, &bytes) ||
            !(record = arena_unpack(&search->arena, bytes.mv_data, bytes.mv_size)))
            return damaged(seq, fault);
        if (query_matches(search->query, record))
            search->found[search->count++] = record;
    }
    if (backwards)
        search->high = block * BLOCK_SIZE;
    else
        search->low = (block + 1) * BLOCK_SIZE + 1;
    search->wanted -= search->count;
    search->more = search->wanted && search->low <= search->high;
    return 0;
}

/* A record does not say whose it is, so that is looked up outside the search's transaction. */
struct sieve {
    struct reader *reader;
    const struct query *query;
    record_visitor *visit;
    void *context;
    struct owners owners;
    uint64_t shown;
};

static bool sift(void *context, const Record *record)
{
    struct sieve *sieve = context;
    const struct query *query = sieve->query;

    if (query->by_uid && owners_of(&sieve->owners, sieve->reader, record).uid != query->uid)
        return true;
    return sieve->visit(sieve->context, record) && ++sieve->shown != query->limit;
}

static int search_store(struct sieve *sieve, struct fault *fault)
{
    const struct query *query = sieve->query;
    struct search search = {
        .query = query,
        .low = query->after + 1,
        .high = query->before - 1, /* 0 wraps to no bound */
        .wanted = query->limit && !query->by_uid ? query->limit : UINT64_MAX,
        .more = query->after < UINT64_MAX,
    };
    int result = 0;

    for (bool going = true; going && search.more && result == 0;) {
        search.more = false;
        search.count = 0;
        arena_clear(&search.arena);
        result = reader_read(sieve->reader, search_block, &search, fault);
        for (size_t i = 0; i < search.count && going && result == 0; i++)
            going = sift(sieve, search.found[i]);
    }
    arena_free(&search.arena);
    return result;
}

int reader_query(struct reader *reader, const struct query *query, record_visitor *visit,
                 void *context, struct fault *fault)
{
    struct sieve sieve = {.reader = reader, .query = query, .visit = visit, .context = context};
    int result = 0;

    if (reader->remote)
        return remote_query(query, visit, context, fault);
    if (reader->held)
        held_query(reader->held, query, sift, &sieve);
    else
        result = search_store(&sieve, fault);
    owners_free(&sieve.owners);
    return result;
}

struct fetch {
    uint64_t seq;
    struct buf *out;
    bool erased, found;
};

static int fetch_leaf(struct txn *txn, void *context, struct fault *fault)
{
    struct fetch *fetch = context;
    const uint8_t *hash;
    MDB_val bytes;

    fetch->erased = fetch->seq && fetch->seq <= txn->erased;
    if (fetch->seq <= txn->erased || fetch->seq > txn->size)
        return 0;
    fetch->found = txn_leaf(txn, fetch->seq, &hash, &bytes) &&
                   buf_add(fetch->out, bytes.mv_data, bytes.mv_size);
    return fetch->found ? 0 : damaged(fetch->seq, fault);
}

int reader_leaf(struct reader *reader, uint64_t seq, struct buf *out, struct fault *fault)
{
    struct fetch fetch = {.seq = seq, .out = out};

    if (reader->remote)
        return remote_leaf(seq, out, fault);
    if (reader->held)
        fetch.found = held_leaf(reader->held, seq, out);
    else if (reader_read(reader, fetch_leaf, &fetch, fault) < 0)
        return -1;
    if (fetch.found)
        return 0;
    fault_set(fault, 0, "record %" PRIu64 " %s", seq,
              reader->held   ? "is not in this bundle"
              : fetch.erased ? "was pruned"
                             : "does not exist; `portero log` shows each seq");
    fault->code = ENOENT;
    return -1;
}

Record *reader_get(struct reader *reader, uint64_t seq, struct fault *fault)
{
    AUTO_BUF struct buf leaf = BUF(SIZE_MAX);

    if (reader_leaf(reader, seq, &leaf, fault) < 0)
        return NULL;
    Record *record = portero__record__unpack(NULL, leaf.length, leaf.data);
    if (!record)
        damaged(seq, fault);
    return record;
}

struct blob_fetch {
    ProtobufCBinaryData sha256;
    struct buf *out;
    bool found;
};

bool blob_is_whole(MDB_val key, MDB_val value)
{
    return key.mv_size == SHA256_SIZE && value.mv_size >= 8 &&
           memcmp(blob_of((uint8_t *)value.mv_data + 8, value.mv_size - 8).sha256, key.mv_data,
                  SHA256_SIZE) == 0;
}

static int fetch_blob(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct blob_fetch *fetch = context;
    MDB_val key = VALUE(fetch->sha256.data, SHA256_SIZE), value;

    fetch->found = txn_get(txn, TABLE_BLOBS, key, &value) && blob_is_whole(key, value) &&
                   buf_add(fetch->out, (uint8_t *)value.mv_data + 8, value.mv_size - 8);
    return 0;
}

bool reader_blob(struct reader *reader, ProtobufCBinaryData sha256, struct buf *out)
{
    struct blob_fetch fetch = {.sha256 = sha256, .out = out};

    if (reader->remote)
        return remote_blob(sha256, out);
    if (reader->held)
        return sha256.len == SHA256_SIZE && held_blob(reader->held, sha256.data, out);
    return sha256.len == SHA256_SIZE &&
           reader_read(reader, fetch_blob, &fetch, &(struct fault){0}) == 0 && fetch.found;
}

ProtobufCBinaryData trigger_snapshot(const Portero__Trigger *trigger)
{
    return trigger->hash_only ? wire_bytes(NULL) : trigger->sha256;
}

static void each_part(Portero__Turn__Part *const *parts, size_t count,
                      void (*visit)(void *context, const uint8_t *sha256), void *context)
{
    for (size_t i = 0; i < count; i++) {
        ProtobufCBinaryData name =
            parts[i]->gzip_sha256.len ? parts[i]->gzip_sha256 : parts[i]->sha256;
        if (parts[i]->is_kept && name.len == SHA256_SIZE)
            visit(context, name.data);
    }
}

void record_each_blob(const Record *record, void (*visit)(void *context, const uint8_t *sha256),
                      void *context)
{
    if (record->request_sha256.len == SHA256_SIZE)
        visit(context, record->request_sha256.data);
    if (record->result && record->result->sha256.len == SHA256_SIZE)
        visit(context, record->result->sha256.data);
    if (record->result && record->result->kept_sha256.len == SHA256_SIZE)
        visit(context, record->result->kept_sha256.data);
    if (record->snapshot_sha256.len == SHA256_SIZE)
        visit(context, record->snapshot_sha256.data);
    if (record->exchange) {
        each_part(record->exchange->request, record->exchange->n_request, visit, context);
        each_part(record->exchange->reply, record->exchange->n_reply, visit, context);
    }
    for (size_t i = 0; i <= record->n_candidates; i++) {
        const Portero__Trigger *trigger = i ? record->candidates[i - 1] : record->trigger;
        if (trigger && trigger_snapshot(trigger).len == SHA256_SIZE)
            visit(context, trigger_snapshot(trigger).data);
        if (trigger && trigger->excerpt_sha256.len == SHA256_SIZE)
            visit(context, trigger->excerpt_sha256.data);
    }
}
