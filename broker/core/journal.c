#include "broker/core/journal.h"

#include "broker/mediate/secrets/secrets.h"
#include "proto/wire.h"

enum {
    RIDE_ALONG_MS = 50,
    MAX_WAITING = 4096,
    MAX_WAITING_BYTES = 16 * 1024 * 1024,
    MAX_FIELD = 64 * 1024, /* of a tool's name, an argument or a target */
};

struct waiter {
    journal_done *done;
    void *context;
    bool is_note;
};

struct batch {
    Portero__Record **records;
    struct waiter *waiters;
    struct blob *blobs;
    size_t record_count, waiter_count, blob_count, bytes;
};

struct journal {
    struct store *store;
    struct event *due;
    struct batch batch;
    uint64_t dropped; /* since the last gap record */
};

static void mask(struct run *run, ProtobufCBinaryData *field)
{
    if (field->len)
        secrets_mask(run, field->data, field->len, true);
}

static Portero__Record *copy_record(struct run *run, const Portero__Record *given)
{
    Portero__Record record = *given;
    AUTO_BUF struct buf packed = BUF(64 * MIB);

    record.run = run->id;
    record.agent = run->grant->agent;
    record.time_ns = record.time_ns ? record.time_ns : clock_wall_ns();
    Portero__Record *copy = wire_pack(&packed, &record.base)
                                ? portero__record__unpack(NULL, packed.length - 4, packed.data + 4)
                                : NULL;
    if (!copy)
        die("out of memory");
    run->journal->batch.bytes += packed.length;

    ProtobufCBinaryData *chosen[] = {&copy->tool, &copy->arg, &copy->target};
    for (size_t i = 0; i < COUNT(chosen); i++) {
        mask(run, chosen[i]);
        if (chosen[i]->len > MAX_FIELD)
            chosen[i]->len = MAX_FIELD;
    }
    for (size_t i = 0; copy->start && i < copy->start->n_argv; i++)
        mask(run, &copy->start->argv[i]);
    if (copy->result && *copy->result->error)
        secrets_mask(run, copy->result->error, strlen(copy->result->error), true);
    return copy;
}

static void add(struct run *run, const Portero__Record *record, struct waiter waiter)
{
    struct journal *journal = run->journal;
    struct batch *batch = &journal->batch;
    Portero__Record *copy = copy_record(run, record);

    *APPEND(batch->records, batch->record_count) = copy;
    *APPEND(batch->waiters, batch->waiter_count) = waiter;
    run->state.records++;
    if (!waiter.is_note || batch->record_count >= MAX_WAITING || batch->bytes >= MAX_WAITING_BYTES)
        event_active(journal->due, EV_TIMEOUT, 0);
    else if (!event_pending(journal->due, EV_TIMEOUT, NULL))
        event_add(journal->due, &(struct timeval){0, RIDE_ALONG_MS * 1000});
}

void journal_commit(struct run *run, const Portero__Record *record, journal_done *done,
                    void *context)
{
    add(run, record, (struct waiter){done, context, false});
}

void journal_note(struct run *run, const Portero__Record *record, journal_done *done, void *context)
{
    add(run, record, (struct waiter){done, context, true});
}

void journal_drop(struct run *run)
{
    run->journal->dropped++;
}

void journal_result(struct run *run, uint64_t seq, const Portero__Result *result)
{
    Portero__Record record = PORTERO__RECORD__INIT;

    record.kind = PORTERO__RECORD__KIND__RESULT;
    record.ref = seq;
    record.result = (Portero__Result *)result;
    journal_note(run, &record, NULL, NULL);
}

void journal_blob(struct run *run, const struct blob *blob)
{
    struct batch *batch = &run->journal->batch;
    struct blob *copy = APPEND(batch->blobs, batch->blob_count);

    *copy = *blob;
    copy->bytes = memcpy(xcalloc(blob->length, 1), blob->length ? blob->bytes : "", blob->length);
    batch->bytes += blob->length;
}

void journal_note_gap(struct run *run)
{
    Portero__Record gap = PORTERO__RECORD__INIT;

    if (!run->journal->dropped)
        return;
    gap.kind = PORTERO__RECORD__KIND__GAP;
    gap.count = run->journal->dropped;
    run->journal->dropped = 0;
    journal_note(run, &gap, NULL, NULL);
}

void journal_flush(struct run *run)
{
    struct journal *journal = run->journal;
    struct fault fault;

    /* Past the limit on records, one gap record at the end says it all. */
    uint64_t limit = run->grant->limits.records;
    if (!limit || run->state.records < limit)
        journal_note_gap(run);
    event_del(journal->due);
    struct batch batch = journal->batch;
    if (!batch.record_count)
        return;
    journal->batch = (struct batch){0};

    bool failed = store_append(journal->store, batch.records, batch.record_count, batch.blobs,
                               batch.blob_count, &fault) < 0;
    for (size_t i = 0; i < batch.record_count; i++) {
        const struct waiter *waiter = &batch.waiters[i];
        AUTO_MESSAGE Portero__Record *record = batch.records[i];
        if (failed && waiter->is_note)
            journal->dropped += record->count ? record->count : 1;
        if (waiter->done)
            waiter->done(waiter->context, failed ? 0 : record->seq, failed ? &fault : NULL);
    }
    for (size_t i = 0; i < batch.blob_count; i++)
        free((void *)batch.blobs[i].bytes);
    free(batch.records);
    free(batch.waiters);
    free(batch.blobs);
}

static void on_due(int fd UNUSED, short what UNUSED, void *run)
{
    journal_flush(run);
}

int journal_open(struct run *run, struct fault *fault)
{
    struct store *store = store_open(run->state_path, fault);

    if (!store)
        return -1;
    run->journal = xcalloc(1, sizeof(*run->journal));
    run->journal->store = store;
    run->journal->due = run_watch(run, -1, 0, on_due, run, 0);
    return 0;
}
