/* The broker's way into the store, which portero-recorder writes. One commit is under way at a
 * time, and what arrives meanwhile shares the next. Nothing here waits. */
#include "broker/core/private.h"

enum {
    RIDE_ALONG_MS = 50,
    RETRY_MS = 1000,
    COMMIT_RECORDS = 4096,
    COMMIT_BYTES = 16 * 1024 * 1024,
    MAX_FIELD = 64 * 1024, /* of a tool's name, an argument or a target */
};

struct entry {
    TAILQ_ENTRY(entry) link;
    ProtobufCBinaryData packed, series;
    Portero__Commit__Blob *blobs;
    size_t records, blob_count, bytes;
    uint64_t stands_for; /* how many records a gap would count in its place */
    enum urgency urgency;
    journal_done *done;
    void *context;
};

TAILQ_HEAD(entries, entry);

static struct journal {
    struct channel *recorder;
    struct event *due;
    struct entries waiting, sent, failed;
    struct entry next; /* the blobs or the series of the record to come */
    size_t bytes;
    uint64_t dropped; /* since the last gap record */
    bool urgent, closing, closed;
} journal;

struct progress journal_progress;

bool journal_is_congested(void)
{
    return journal_progress.given - journal_progress.done > 4 * COMMIT_RECORDS ||
           journal.bytes > 2 * COMMIT_BYTES;
}

void journal_blob(const struct blob *blob)
{
    Portero__Commit__Blob *copy = APPEND(journal.next.blobs, journal.next.blob_count);
    uint8_t *bytes = memcpy(xcalloc(SHA256_SIZE + blob->length, 1), blob->sha256, SHA256_SIZE);

    memcpy(bytes + SHA256_SIZE, blob->length ? blob->bytes : "", blob->length);
    portero__commit__blob__init(copy);
    copy->sha256 = (ProtobufCBinaryData){SHA256_SIZE, bytes};
    copy->content = (ProtobufCBinaryData){blob->length, bytes + SHA256_SIZE};
    journal.next.bytes += blob->length;
}

/* Puts a masked copy in the field's place. `copies` owns it. */
static void mask(ProtobufCBinaryData *field, struct list *copies)
{
    if (!field->len)
        return;
    field->data = memcpy(xreallocarray(NULL, field->len + 1, 1), field->data, field->len);
    field->data[field->len] = 0;
    list_take(copies, (char *)field->data);
    services.mask(field->data, field->len, true);
}

/* No key reaches the store. A field that is too long is cut, and its length and hash are kept. */
static ProtobufCBinaryData pack(Portero__Record record, size_t target_limit)
{
    static const char *const names[] = {"tool", "arg", "target"};
    ProtobufCBinaryData *fields[] = {&record.tool, &record.arg, &record.target};
    size_t limits[] = {MAX_FIELD, MAX_FIELD, target_limit ? target_limit : MAX_FIELD};
    Portero__Truncated cuts[COUNT(fields)], *truncated[COUNT(fields)];
    struct blob wholes[COUNT(fields)];
    Portero__Result result;
    AUTO_LIST struct list copies = {0};

    record.truncated = truncated;
    for (size_t i = 0; i < COUNT(fields); i++) {
        mask(fields[i], &copies);
        if (fields[i]->len <= limits[i])
            continue;
        wholes[i] = blob_of(fields[i]->data, fields[i]->len);
        portero__truncated__init(truncated[record.n_truncated++] = &cuts[i]);
        cuts[i].field = (char *)names[i];
        cuts[i].length = fields[i]->len;
        cuts[i].sha256 = (ProtobufCBinaryData){SHA256_SIZE, wholes[i].sha256};
        fields[i]->len = limits[i];
    }
    for (size_t i = 0; record.start && i < record.start->n_argv; i++)
        mask(&record.start->argv[i], &copies);
    if (record.result && *record.result->error) {
        ProtobufCBinaryData error = wire_bytes(record.result->error);
        mask(&error, &copies);
        result = *record.result;
        result.error = (char *)error.data;
        record.result = &result;
    }
    record.run = core.run.id;
    record.agent = *record.agent ? record.agent : core.run.grant->agent;
    record.time_ns = record.time_ns ? record.time_ns : clock_wall_ns();
    return wire_packed(&record.base);
}

static void schedule(void)
{
    if (!TAILQ_EMPTY(&journal.sent) || TAILQ_EMPTY(&journal.waiting))
        return;
    if (journal.urgent || journal_progress.given - journal_progress.done >= COMMIT_RECORDS)
        event_active(journal.due, EV_TIMEOUT, 0);
    else if (!evtimer_pending(journal.due, NULL))
        run_set_timer(journal.due, RIDE_ALONG_MS);
}

void journal_flush(void)
{
    journal.urgent = true;
    schedule();
}

void journal_add(const Portero__Record *record, enum urgency urgency, size_t target_limit,
                 journal_done *done, void *context)
{
    struct entry *entry = xreallocarray(NULL, 1, sizeof(*entry));

    *entry = journal.next;
    journal.next = (struct entry){0};
    entry->packed = pack(*record, target_limit);
    entry->records += !entry->records;
    entry->stands_for = record->count ? record->count : entry->records;
    entry->urgency = urgency;
    entry->done = done;
    entry->context = context;
    journal.bytes += entry->bytes += entry->packed.len + entry->series.len;
    TAILQ_INSERT_TAIL(&journal.waiting, entry, link);
    journal_progress.given += entry->records;
    if (record->kind != PORTERO__RECORD__KIND__CAUSE) /* which decides nothing */
        core.state.records += entry->records;
    journal.urgent |= urgency != RECORD_SOON;
    schedule();
}

void journal_note(const Portero__Record *record)
{
    journal_add(record, RECORD_SOON, 0, NULL, NULL);
}

void journal_note_series(const Portero__Record *common, Portero__Series *series, journal_done *done,
                         void *context)
{
    for (size_t i = 0; i < series->n_times_ns; i++) {
        services.mask(series->args[i], strlen(series->args[i]), true);
        services.mask(series->targets[i], strlen(series->targets[i]), true);
    }
    journal.next.series = wire_packed(&series->base);
    journal.next.records = series->n_times_ns;
    core.unsettled++;
    journal_add(common, RECORD_SOON, 0, done, context);
}

void journal_sync_folders(int folders[2])
{
    if (journal.recorder)
        channel_send(journal.recorder, &((Portero__Commit)PORTERO__COMMIT__INIT).base, folders, 2);
}

void journal_drop(void)
{
    journal.dropped++;
}

static void note_gap(void)
{
    Portero__Record gap = PORTERO__RECORD__INIT;

    gap.kind = PORTERO__RECORD__KIND__GAP;
    gap.count = journal.dropped;
    journal.dropped = 0;
    if (gap.count)
        journal_note(&gap);
}

static void finish_entry(struct entry *entry, uint64_t seq, const struct fault *fault)
{
    if (fault && entry->urgency == RECORD_SOON)
        journal.dropped += entry->stands_for;
    journal.bytes -= entry->bytes;
    journal_progress.done += entry->records;
    core.unsettled -= entry->series.len > 0;
    if (entry->done)
        entry->done(entry->context, seq, fault);
    for (size_t i = 0; i < entry->blob_count; i++)
        free(entry->blobs[i].sha256.data);
    free(entry->blobs);
    free(entry->packed.data);
    free(entry->series.data);
    free(entry);
}

static void conclude(uint64_t seq, const struct fault *fault)
{
    struct entries sent = TAILQ_HEAD_INITIALIZER(sent);
    bool is_final = journal.closed || !journal.recorder || (fault && fault->code == ESTALE);

    TAILQ_CONCAT(&sent, &journal.sent, link);
    for (struct entry *entry; (entry = TAILQ_FIRST(&sent));) {
        TAILQ_REMOVE(&sent, entry, link);
        seq += entry->records;
        if (fault && entry->urgency == RECORD_INSIST && !is_final)
            TAILQ_INSERT_TAIL(&journal.failed, entry, link);
        else
            finish_entry(entry, fault ? 0 : seq - entry->records, fault);
    }
    /* Nothing more can be recorded, and the agent would work on through its mounts. */
    if (fault && is_final)
        run_end(EXIT_PORTERO, fault->text);
    if (!TAILQ_EMPTY(&journal.waiting))
        schedule();
    else if (fault && !is_final)
        run_set_timer(journal.due, RETRY_MS);
}

static void conclude_without_recorder(void)
{
    conclude(0, &(struct fault){.text = "portero-recorder ended, so nothing can be recorded"});
}

static void send_commit(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    Portero__Commit commit = PORTERO__COMMIT__INIT;
    struct entry *entry;
    size_t records = 0, bytes = 0;

    /* Past the limit on records, one gap record at the end says it all. */
    if (!is_past_record_limit(core.run.grant, &core.state))
        note_gap();
    event_del(journal.due);
    TAILQ_CONCAT(&journal.failed, &journal.waiting, link);
    TAILQ_CONCAT(&journal.waiting, &journal.failed, link);
    while ((entry = TAILQ_FIRST(&journal.waiting)) && records < COMMIT_RECORDS &&
           bytes < COMMIT_BYTES) {
        TAILQ_REMOVE(&journal.waiting, entry, link);
        TAILQ_INSERT_TAIL(&journal.sent, entry, link);
        *APPEND(commit.records, commit.n_records) = entry->packed;
        *APPEND(commit.series, commit.n_series) = entry->series;
        for (size_t i = 0; i < entry->blob_count; i++)
            *APPEND(commit.blobs, commit.n_blobs) = &entry->blobs[i];
        records += entry->records;
        bytes += entry->bytes;
    }
    journal.urgent = entry != NULL;
    journal.closed = journal.closing && !entry;
    commit.last = journal.closed;
    journal_progress.since_ms = clock_steady_ms();
    if (!journal.recorder)
        conclude_without_recorder();
    else if (commit.n_records)
        channel_send(journal.recorder, &commit.base, NULL, 0);
    free(commit.records);
    free(commit.series);
    free(commit.blobs);
}

static void on_committed(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__Committed *answer = message;
    struct fault fault;

    fault_set(&fault, 0, "%s", answer->error);
    fault.code = answer->code;
    conclude(answer->first_seq, *answer->error ? &fault : NULL);
}

static void on_recorder_gone(void *owner UNUSED, const char *problem UNUSED)
{
    journal_close();
    conclude_without_recorder();
}

void journal_open(int recorder)
{
    static const struct channel_type type = {.incoming = &portero__committed__descriptor,
                                             .max_size = 4 * KIB,
                                             .on_message = on_committed,
                                             .on_close = on_recorder_gone};

    journal = (struct journal){.recorder = channel_new(core.run.base, recorder, &type, NULL),
                               .due = run_watch(-1, 0, send_commit, NULL, 0)};
    TAILQ_INIT(&journal.waiting);
    TAILQ_INIT(&journal.sent);
    TAILQ_INIT(&journal.failed);
}

void journal_end(const Portero__Record *last, journal_done *done)
{
    note_gap();
    journal_add(last, RECORD_NOW, 0, done, NULL);
    journal.closing = true;
}

void journal_close(void)
{
    channel_free(take_pointer(&journal.recorder));
}
