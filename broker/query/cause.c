/* Merges CAUSE records into their attempt. A worker wrote them, so they add to an attempt and never
 * touch what was asked or decided. */
#include "broker/query/cause.h"

#include "proto/outcome.h"
#include "proto/wire.h"

/* A later trigger knows more. Of the versions of a file that repeats read, the first stays. */
void record_add_cause(Record *view, const Record *cause)
{
    if (cause->kind != KIND(CAUSE) || cause->ref != view->seq || !equal(cause->run, view->run))
        return;
    if (cause->turn) {
        view->turn = cause->turn;
        view->tool_call = cause->tool_call;
        view->tied_by = cause->tied_by;
    }
    if (cause->trigger) {
        view->trigger = cause->trigger;
        view->candidates = cause->candidates;
        view->n_candidates = cause->n_candidates;
    }
    if (!view->sha256.len) {
        view->sha256 = cause->sha256;
        view->snapshot_sha256 = cause->snapshot_sha256;
    }
    if (*cause->unexamined)
        view->unexamined = cause->unexamined;
}

static bool add_cause(void *context, const Record *cause)
{
    Record **record = context;
    AUTO_MESSAGE Record *before = *record;
    Record view = *before;

    record_add_cause(&view, cause);
    *record = wire_copy(&view.base);
    return true;
}

Record *reader_get_explained(struct reader *reader, uint64_t seq, struct fault *fault)
{
    AUTO_MESSAGE Record *record = reader_get(reader, seq, fault);
    struct query causes = {.kind = KIND(CAUSE), .ref = seq, .after = seq};

    if (!record || reader_query(reader, &causes, add_cause, &record, fault) < 0)
        return NULL;
    return take_pointer(&record);
}

struct whole {
    ProtobufCBinaryData snapshot;
    char *target;
    uint64_t read;
    struct hash hash;
};

static bool is_same(ProtobufCBinaryData left, ProtobufCBinaryData right)
{
    return left.len == right.len && (!left.len || memcmp(left.data, right.data, left.len) == 0);
}

static bool resolve_source(void *context, const Record *record)
{
    struct whole *whole = context;
    AUTO_FREE char *source = whole->target;
    ProtobufCBinaryData cwd = record->start ? record->start->cwd : wire_bytes(NULL);

    whole->target = *source == '/' || strstr(source, "://") || !cwd.len
                        ? take_pointer(&source)
                        : xformat("%.*s/%s", cwd.len > 1 ? (int)cwd.len : 0, cwd.data, source);
    return false;
}

static bool find_read(void *context, const Record *record)
{
    struct whole *whole = context;

    if (outcome_permits(record->outcome) && !is_same(record->tool, wire_bytes("fs.write")) &&
        is_same(record->target, wire_bytes(whole->target)))
        whole->read = record->ref ? record->ref : record->seq;
    return !whole->read;
}

/* Of the versions that repeats read, the snapshot's own, or else the last. */
static bool take_version(void *context, const Record *cause)
{
    struct whole *whole = context;

    if (cause->sha256.len == SHA256_SIZE)
        whole->hash = hash_at(cause->sha256.data);
    return !is_same(cause->sha256, whole->snapshot);
}

struct hash trigger_whole_hash(struct reader *reader, const Record *attempt)
{
    const Portero__Trigger *trigger = attempt->trigger;
    struct whole whole = {.snapshot = trigger->sha256,
                          .target =
                              xstrndup((const char *)trigger->source.data, trigger->source.len),
                          .hash = hash_at(trigger->sha256.data)};
    struct query start = {.run = attempt->run, .kind = KIND(START), .limit = 1};
    struct query reads = {
        .run = attempt->run, .kind = KIND(ATTEMPT), .before = attempt->seq, .newest_first = true};
    struct fault fault;

    if (reader_query(reader, &start, resolve_source, &whole, &fault) == 0 &&
        reader_query(reader, &reads, find_read, &whole, &fault) == 0 && whole.read)
        reader_query(reader,
                     &(struct query){.kind = KIND(CAUSE), .ref = whole.read, .after = whole.read},
                     take_version, &whole, &fault);
    free(whole.target);
    return whole.hash;
}
