/* The index knows a follow-up by the block that its `ref` lies in, so one search finds those of all
 * the records of a block. An answer has follow-ups of its own, which count for the same attempt. */
#include "broker/query/fate.h"

#include "broker/query/render.h"
#include "broker/query/search.h"
#include "proto/json_values.h"

/* A record whose follow-ups belong to a fate. */
struct link {
    uint64_t seq;
    struct fate *fate;
};

struct walk {
    struct reader *reader;
    struct link *links;
    size_t count;
};

void fates_add(struct fates *fates, const Record *record)
{
    for (size_t i = 0; i < fates->count; i++)
        if (fates->items[i].record->seq == record->seq)
            return;
    *APPEND(fates->items, fates->count) =
        (struct fate){.record = wire_copy(&record->base), .times = 1};
}

void fates_free(struct fates *fates)
{
    for (struct fate *fate = fates->items; fate < fates->items + fates->count; fate++) {
        wire_free(&fate->record);
        wire_free(&fate->answer);
        wire_free(&fate->result);
        wire_free(&fate->cause);
    }
    free(fates->items);
}

/* Sets the seq to 0 if that record matches its hash. */
static int clear_if_whole(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    uint64_t *seq = context;
    const uint8_t *hash;
    MDB_val bytes;

    if (txn_leaf(txn, *seq, &hash, &bytes) &&
        (!bytes.mv_data || hash_equal(tree_leaf(bytes.mv_data, bytes.mv_size), hash)))
        *seq = 0;
    return 0;
}

static void check_hash(struct reader *reader, struct fate *fate, uint64_t seq)
{
    if (!fate->edited && reader_read(reader, clear_if_whole, &seq, &(struct fault){0}) == 0)
        fate->edited = seq;
}

static void replace(Record **kept, const Record *with)
{
    wire_free(kept);
    *kept = wire_copy(&with->base);
}

static bool add_follow_up(void *context, const Record *record)
{
    struct walk *walk = context;

    for (size_t i = 0, count = walk->count; i < count; i++) {
        struct fate *fate = walk->links[i].fate;
        if (walk->links[i].seq != record->ref || record->seq <= record->ref ||
            !equal(record->run, fate->record->run))
            continue;
        check_hash(walk->reader, fate, record->seq);
        if (record->kind == KIND(ATTEMPT)) {
            replace(&fate->answer, record);
            *APPEND(walk->links, walk->count) = (struct link){record->seq, fate};
        }
        if (record->kind == KIND(REPEAT))
            fate->times += record->count;
        if (record->result && !(fate->result && *fate->result->result->error))
            replace(&fate->result, record);
        if (record->trigger)
            replace(&fate->cause, record);
    }
    return true;
}

/* The least seq of a link beyond `done`, or 0. */
static uint64_t next_link(const struct walk *walk, uint64_t done)
{
    uint64_t next = 0;

    for (size_t i = 0; i < walk->count; i++)
        if (walk->links[i].seq > done && (!next || walk->links[i].seq < next))
            next = walk->links[i].seq;
    return next;
}

int fates_find(struct fates *fates, struct reader *reader, struct fault *fault)
{
    struct walk walk = {.reader = reader};
    int result = 0;

    for (struct fate *fate = fates->items; fate < fates->items + fates->count; fate++) {
        *APPEND(walk.links, walk.count) = (struct link){fate->record->seq, fate};
        check_hash(reader, fate, fate->record->seq);
    }
    for (uint64_t seq, done = 0; result == 0 && (seq = next_link(&walk, done));) {
        struct query later = {.ref = seq, .ref_block = true, .after = seq};
        result = reader_query(reader, &later, add_follow_up, &walk, fault);
        done = seq + (BLOCK_SIZE - 1 - (seq - 1) % BLOCK_SIZE);
    }
    free(walk.links);
    return result;
}

static void add_result(struct buf *out, const Portero__Result *result)
{
    json_begin_object(out, "result");
    result_members(out, result);
    json_end_object(out);
}

void fate_json(struct buf *out, const char *name, const struct fate *fate, struct reader *reader)
{
    const Record *last = fate->answer ? fate->answer : fate->record;
    const Portero__Trigger *trigger = (fate->cause ? fate->cause : fate->record)->trigger;

    json_begin_object(out, name);
    if (last->outcome)
        json_add_text(out, "outcome", outcome_name(last->outcome));
    if (fate->answer)
        json_add_time(out, "answered", last->time_ns);
    if (*last->rule)
        json_add_text(out, "rule", last->rule);
    if (*last->approver)
        json_add_text(out, "approver", last->approver);
    if (*last->reason)
        json_add_text(out, "reason", last->reason);
    json_add_uint(out, "times", fate->times);
    if (fate->result)
        add_result(out, fate->result->result);
    if (trigger && reader)
        trigger_json(out, "trigger", trigger, reader);
    if (fate->edited)
        json_add_uint(out, "edited", fate->edited);
    json_end_object(out);
}
