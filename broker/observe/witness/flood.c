#include "broker/observe/witness/flood.h"

#include "broker/observe/notes.h"
#include "broker/observe/repeats.h"
#include "broker/observe/sources.h"

struct receipt {
    uint64_t number; /* 0 after the last */
    struct repeat_key key;
};

static struct {
    struct attempt *attempt;
    uint32_t watch;
    Portero__Record record;
    struct list args, targets;
    int64_t times_ns[PASSED_SLOTS]; /* the ring gives no more at a time */
    struct receipt receipts[PASSED_SLOTS];
    struct buf news; /* for portero-sources */
} series;

void flood_begin(struct attempt *allowed, uint32_t watch)
{
    series.watch = watch;
    series.attempt = allowed;
    series.record = attempt_record(allowed);
    series.news = BUF(MIB);
}

static void note_recorded(struct buf *news, uint64_t number, uint64_t seq, bool is_repeat)
{
    notes_allow_ref(seq);
    buf_add(news, &(struct late_read){number, .seq = seq, .is_repeat = is_repeat},
            sizeof(struct late_read));
}

/* The tracer's word is not enough, since the broker will open the file. */
static bool is_alike(const WatchedCall *read)
{
    const struct attempt *first = series.attempt;
    struct request request = first->request;
    struct decision decision;

    if (read->watch != series.watch || !equal(read->exe, first->exe ? first->exe : "") ||
        read->use != USE_READ || strstr(read->path, "/.git/"))
        return false;
    request.path = request.target = read->path;
    decide(first->capsule->grant, first->run->state, &request, &decision);
    return decision.outcome == OUTCOME_ALLOWED && decision.scope == first->decision->scope;
}

bool flood_add(const WatchedCall *read, const struct file_version *version)
{
    if (!series.attempt || !read->is_late || !is_alike(read))
        return false;
    const struct run *run = series.attempt->run;
    size_t count = series.args.count;
    uint64_t most = run->grant->limits.records, earlier = 0;
    bool is_first = !series.news.length;
    struct late_read late = {attempt_next_number(), strlen(read->path) + 1,
                             sources_ticket(read->path), read->passed_ns, .version = *version};

    buf_add(&series.news, &late, sizeof(late));
    buf_add(&series.news, read->path, late.path_size);
    series.record.arg = wire_bytes(read->to->path);
    series.record.target = wire_bytes(read->path);
    if (most && run->state->records + count >= most) {
        journal_drop();
    } else if (!repeats_count(&series.record, !is_first, &series.receipts[count].key, &earlier)) {
        series.receipts[count].number = late.number;
        series.times_ns[count] = read->passed_ns;
        list_add(&series.args, read->to->path);
        list_add(&series.targets, read->path);
        return true;
    }
    note_recorded(&series.news, late.number, earlier, true);
    if (count && !earlier) /* its count must not be recorded before the read that it repeats */
        flood_end();
    return true;
}

static void on_recorded(void *argument, uint64_t seq, const struct fault *fault)
{
    AUTO_FREE struct receipt *receipts = argument;
    AUTO_BUF struct buf news = BUF(MIB);

    for (const struct receipt *at = receipts; at->number; at++, seq += !fault) {
        note_recorded(&news, at->number, seq, false);
        repeats_recorded(&at->key, seq);
    }
    sources_add_late(NULL, &news);
}

void flood_end(void)
{
    AUTO_FREE struct attempt *attempt = take_pointer(&series.attempt);
    Portero__Series reads = PORTERO__SERIES__INIT;
    size_t count = reads.n_times_ns = reads.n_args = reads.n_targets = series.args.count;

    if (!attempt)
        return;
    sources_add_late(attempt->capsule, &series.news);
    reads.times_ns = series.times_ns;
    reads.args = series.args.items;
    reads.targets = series.targets.items;
    series.record.arg = series.record.target = (ProtobufCBinaryData){0};
    if (count)
        journal_note_series(&series.record, &reads, on_recorded,
                            memcpy(xcalloc(count + 1, sizeof(struct receipt)), series.receipts,
                                   count * sizeof(struct receipt)));
    list_free(&series.args);
    list_free(&series.targets);
    buf_free(&series.news);
    attempt_free(attempt);
}
