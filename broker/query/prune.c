/* Pruning erases a prefix of the store. It first appends a record that says how far, then replaces
 * records by their leaf hashes, so it may be cut short at any point and the store still verifies.
 * Each commit is small: on a full disk it must fit in the reserve. */
#include "broker/query/prune.h"

#include <fcntl.h>
#include <inttypes.h>

#include "broker/query/live.h"
#include "broker/query/search.h"
#include "broker/query/space.h"
#include "broker/record/writer.h"

enum {
    RECORDS_AT_ONCE = 1024,
    BLOBS_AT_ONCE = 64,
    ENTRIES_AT_ONCE = 4096,
    ERASED_COST = 52,  /* what a leaf hash takes in its table */
    RECORD_EXTRA = 50, /* what a record takes beyond its bytes */
    MAX_PASSES = 4,
};

struct content {
    struct hash hash;
    uint64_t size, last_use;
};

struct plan {
    struct store *store;
    const struct pruning *asked;
    struct list live;
    uint64_t size, erased, bytes, index_bytes;
    uint64_t through;
    int64_t now_ns;

    struct content *contents; /* by hash */
    size_t content_count;
    uint64_t marked; /* `last_use` is known up to this seq */
    struct arena arena;

    /* Work may be done twice, so it reads `at`, and only a commit moves that to `next`. */
    struct place {
        uint64_t number;
        uint8_t key[SHA256_SIZE];
        uint64_t saved, blobs;
        uint64_t held_back; /* what the records between `through` and `number` would save */
        bool done;
    } at, next;
};

typedef int db_runner(struct db *db, txn_work *work, void *context, struct fault *fault);

static int in_steps(struct plan *plan, db_runner *run, txn_work *step, struct fault *fault)
{
    for (plan->at = (struct place){0}; !plan->at.done; plan->at = plan->next)
        if (run(&plan->store->db, step, plan, fault) < 0)
            return -1;
    return 0;
}

static int measure(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct plan *plan = context;

    plan->size = txn->size;
    plan->erased = txn->erased;
    plan->bytes = txn_bytes(txn);
    plan->index_bytes = txn_table_bytes(txn, TABLE_TERMS) + txn_table_bytes(txn, TABLE_GRAMS) +
                        txn_table_bytes(txn, TABLE_NODES);
    return 0;
}

static int list_contents(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct plan *plan = context;
    MDB_val key = VALUE(plan->at.key, SHA256_SIZE), value;
    bool found = txn_seek(txn, TABLE_BLOBS, MDB_SET_RANGE, &key, &value);

    for (size_t i = 0; found; i++, found = txn_seek(txn, TABLE_BLOBS, MDB_NEXT, &key, &value)) {
        if (key.mv_size != SHA256_SIZE || value.mv_size < 8)
            continue;
        memcpy(plan->next.key, key.mv_data, SHA256_SIZE);
        if (i >= ENTRIES_AT_ONCE)
            break;
        *APPEND(plan->contents, plan->content_count) =
            (struct content){hash_at(key.mv_data), value.mv_size, number_at(value.mv_data)};
    }
    plan->next.done = !found;
    return 0;
}

static int compare_hash(const void *hash, const void *content)
{
    return memcmp(hash, ((const struct content *)content)->hash.bytes, SHA256_SIZE);
}

static void mark(void *context, const uint8_t *sha256)
{
    struct plan *plan = context;
    struct content *content =
        bsearch(sha256, plan->contents, plan->content_count, sizeof(*content), compare_hash);

    if (content && content->last_use < plan->marked)
        content->last_use = plan->marked;
}

static const Record *record_at(struct txn *txn, struct plan *plan, uint64_t seq, size_t *size,
                               struct fault *fault)
{
    const Record *record = NULL;
    const uint8_t *hash;
    MDB_val bytes = {0};

    arena_clear(&plan->arena);
    if (!txn_leaf(txn, seq, &hash, &bytes) ||
        !(record = arena_unpack(&plan->arena, bytes.mv_data, bytes.mv_size)))
        fault_set(fault, 0, "record %" PRIu64 " is missing or damaged; run `portero verify`", seq);
    *size = bytes.mv_size;
    return record;
}

static int mark_through(struct txn *txn, struct plan *plan, uint64_t last, struct fault *fault)
{
    while (plan->content_count && plan->marked < last) {
        const Record *record = record_at(txn, plan, ++plan->marked, &(size_t){0}, fault);
        if (!record)
            return -1;
        record_each_blob(record, mark, plan);
    }
    return 0;
}

static int mark_contents(struct txn *txn, void *context, struct fault *fault)
{
    struct plan *plan = context;

    plan->marked = plan->marked > txn->erased ? plan->marked : txn->erased;
    plan->next.done = !plan->content_count || plan->marked + ENTRIES_AT_ONCE >= txn->size;
    return mark_through(txn, plan, plan->next.done ? txn->size : plan->marked + ENTRIES_AT_ONCE,
                        fault);
}

static int compare_use(const void *left, const void *right)
{
    uint64_t a = ((const struct content *)left)->last_use;
    uint64_t b = ((const struct content *)right)->last_use;
    return (a > b) - (a < b);
}

/* Takes in one more record while the store is too big, or the record is too old. A date in the
 * future says nothing of a record's age, so it goes with the first old record that follows it. */
static int find_cut(struct txn *txn, void *context, struct fault *fault)
{
    struct plan *plan = context;
    const struct pruning *asked = plan->asked;
    struct place *at = &plan->next;
    uint64_t goal = asked->max_bytes - asked->max_bytes / 16; /* a margin for the estimate */
    size_t size;

    *at = plan->at;
    plan->through = plan->through > txn->erased ? plan->through : txn->erased;
    at->number = at->number > plan->through ? at->number : plan->through;
    for (size_t i = 0; i < ENTRIES_AT_ONCE; i++) {
        while (at->blobs < plan->content_count &&
               plan->contents[at->blobs].last_use <= plan->through)
            at->saved += plan->contents[at->blobs++].size;
        if ((at->done = at->number >= plan->size))
            break;
        const Record *record = record_at(txn, plan, ++at->number, &size, fault);
        if (!record)
            return -1;
        bool live = list_has(&plan->live, record->run);
        bool big = goal && plan->bytes > asked->max_bytes && plan->bytes > goal + at->saved;
        bool old = record->time_ns < asked->before_ns && !live;
        bool misdated = asked->before_ns && record->time_ns > plan->now_ns && !live;
        /* The last record stays if it is a prune's, or each prune would call for the next. */
        if ((at->done = !(big || old || misdated) || (record->prune && record->seq == plan->size)))
            break;
        if (!asked->content_only)
            at->held_back +=
                size + RECORD_EXTRA - ERASED_COST + plan->index_bytes / (plan->size - plan->erased);
        if (big || old) {
            plan->through = at->number;
            at->saved += at->held_back;
            at->held_back = 0;
        }
    }
    return 0;
}

static void sort_contents(struct plan *plan, int (*compare)(const void *, const void *))
{
    if (plan->content_count)
        qsort(plan->contents, plan->content_count, sizeof(*plan->contents), compare);
}

static int make_plan(struct plan *plan, struct fault *fault)
{
    operator_live_runs(plan->store->db.path, &plan->live);
    if (db_read(&plan->store->db, measure, plan, fault) < 0 ||
        in_steps(plan, db_read, list_contents, fault) < 0 ||
        in_steps(plan, db_read, mark_contents, fault) < 0)
        return -1;
    sort_contents(plan, compare_use);
    plan->now_ns = clock_wall_ns(); /* after measuring, so that no record that it counts is later */
    int result = in_steps(plan, db_read, find_cut, fault);
    sort_contents(plan, compare_hash);
    return result;
}

static int erase_contents(struct txn *txn, void *context, struct fault *fault)
{
    struct plan *plan = context;
    struct place *at = &plan->next;

    *at = plan->at;
    plan->marked = plan->marked > txn->erased ? plan->marked : txn->erased;
    if (mark_through(txn, plan, txn->size, fault) < 0) /* a live run may have named one since */
        return -1;
    for (; at->number < plan->content_count && at->blobs - plan->at.blobs < BLOBS_AT_ONCE;
         at->number++) {
        const struct content *content = &plan->contents[at->number];
        if (content->last_use <= plan->through &&
            txn_get(txn, TABLE_BLOBS, VALUE(content->hash.bytes, SHA256_SIZE), &(MDB_val){0})) {
            txn_delete_here(txn, TABLE_BLOBS);
            at->blobs++;
        }
    }
    at->done = at->number == plan->content_count;
    return 0;
}

static int erase_records(struct txn *txn, void *context, struct fault *fault)
{
    struct plan *plan = context;
    uint64_t seq = txn->erased;
    const uint8_t *stored;

    while (seq < plan->through && seq < txn->erased + RECORDS_AT_ONCE) {
        if (!txn_leaf(txn, ++seq, &stored, &(MDB_val){0}))
            return fail(fault, "record %" PRIu64 " is missing; run `portero verify`", seq);
        struct hash hash = hash_at(stored);
        txn_delete_here(txn, TABLE_RECORDS);
        txn_put(txn, TABLE_ERASED, NUMBER_KEY(seq), VALUE(hash.bytes, SHA256_SIZE), MDB_APPEND);
        if (seq % BLOCK_SIZE == 0) {
            grams_erase(txn, seq / BLOCK_SIZE - 1);
            keys_erase(txn, seq / BLOCK_SIZE - 1);
        }
    }
    txn_put_number(txn, "erased", seq);
    plan->next.done = seq >= plan->through;
    return 0;
}

static int erase_terms(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct plan *plan = context;
    uint8_t *place = plan->next.key;

    plan->next = plan->at;
    for (size_t i = 0; i < ENTRIES_AT_ONCE / 4; i++) {
        MDB_val key = VALUE(place, 16), value;
        if (!txn_seek(txn, TABLE_TERMS, MDB_SET_RANGE, &key, &value) || key.mv_size != 16) {
            plan->next.done = true;
            break;
        }
        memcpy(place, key.mv_data, 16);
        if (number_at(place + 8) < txn->erased / BLOCK_SIZE) {
            txn_delete_here(txn, TABLE_TERMS);
        } else {
            number_put(place + 8, UINT64_MAX); /* on to the next term */
            i += 7;                            /* whose page may be yet another to copy */
        }
    }
    return 0;
}

static int erase(struct plan *plan, struct pruning *pruning, struct fault *fault)
{
    Portero__Prune prune = PORTERO__PRUNE__INIT;
    Record record = PORTERO__RECORD__INIT;

    prune.records_through = pruning->content_only ? 0 : plan->through;
    prune.content_through = plan->through;
    prune.uid = getuid();
    record.kind = KIND(PRUNE);
    record.time_ns = clock_wall_ns();
    record.prune = &prune;
    if (store_append(plan->store, (Record *[]){&record}, 1, NULL, 0, fault) < 0)
        return -1;
    pruning->seq = record.seq;
    if (in_steps(plan, db_write, erase_contents, fault) < 0)
        return -1;
    if (!pruning->content_only && (in_steps(plan, db_write, erase_records, fault) < 0 ||
                                   in_steps(plan, db_write, erase_terms, fault) < 0))
        return -1;
    return db_read(&plan->store->db, measure, plan, fault);
}

/* 1 if it erased something. */
static int prune_once(struct store *store, struct pruning *pruning, struct fault *fault)
{
    struct plan plan = {.store = store, .asked = pruning};
    int result = make_plan(&plan, fault);
    uint64_t blobs = plan.at.blobs, saved = plan.at.saved;
    uint64_t records = pruning->content_only ? 0 : plan.through - plan.erased;

    pruning->bytes_before = pruning->bytes_before ? pruning->bytes_before : plan.bytes;
    if (result == 0 && (records || blobs)) {
        pruning->records += records;
        pruning->blobs += blobs;
        if (pruning->dry_run)
            plan.bytes -= saved < plan.bytes ? saved : plan.bytes;
        else
            result = erase(&plan, pruning, fault) < 0 ? -1 : 1;
    }
    pruning->bytes_after = plan.bytes;
    pruning->through = plan.through;
    list_free(&plan.live);
    arena_free(&plan.arena);
    free(plan.contents);
    return result;
}

int store_prune(struct store *store, struct pruning *pruning, struct fault *fault)
{
    int result, passes = 0;

    if (pruning->dry_run)
        return prune_once(store, pruning, fault);
    reserve_release(&store->db);
    /* What a cut saves is only estimated, as pages are freed whole. */
    do
        result = prune_once(store, pruning, fault);
    while (result > 0 && pruning->max_bytes && pruning->bytes_after > pruning->max_bytes &&
           ++passes < MAX_PASSES);
    if (result >= 0)
        result = space_return(&store->db, fault);
    reserve_make(&store->db);
    return result < 0 ? -1 : 0;
}
