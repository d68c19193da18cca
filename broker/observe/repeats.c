#include "broker/observe/repeats.h"

#include <sodium.h>
#include <sys/param.h>

#include "broker/observe/sources.h"

enum {
    BUCKETS = 16384,
    MAX_BYTES = 4 * 1024 * 1024, /* then all is flushed and forgotten */
    MAX_KEPT_ARG = 4096,
    /* A call is worth its own record a few times, as what led to it may differ. */
    CALLS_RECORDED = 10,
    FIRST_FLUSH_MS = 1000,
    LAST_FLUSH_MS = 64 * 1000,
};

struct repeat {
    SLIST_ENTRY(repeat) link;
    struct repeat_key key;
    uint64_t seq, recorded, unflushed;
    Outcome outcome;
    Portero__Record__Via via;
    bool probe;
    const char *op;                        /* a constant */
    ProtobufCBinaryData tool, arg, target; /* which lie in `texts` */
    uint8_t texts[];
};

static const struct run *this_run;
static SLIST_HEAD(, repeat) buckets[BUCKETS];
static struct repeat_key salt;
static size_t kept_bytes;
static struct event *due;
static uint64_t interval_ms = FIRST_FLUSH_MS;

static struct repeat_key mix(struct repeat_key key, ProtobufCBinaryData more)
{
    struct repeat_key mixed;

    crypto_shorthash_siphashx24(mixed.bytes, more.len ? more.data : key.bytes, more.len, key.bytes);
    return mixed;
}

/* Of all but the argument and the target. */
static struct repeat_key kind_of(const Portero__Record *attempt)
{
    bool past_limit = is_past_record_limit(this_run->grant, this_run->state);
    Portero__Record same = past_limit ? (Portero__Record)PORTERO__RECORD__INIT : *attempt;

    same.outcome = attempt->outcome;
    same.via = attempt->via;
    same.probe = attempt->probe;
    same.arg = same.target = (ProtobufCBinaryData){0};
    /* After a model's next turn, the same change may have another cause. */
    same.time_ns = *same.op && !equal(same.op, "read") ? (int64_t)sources_epoch() : 0;
    ProtobufCBinaryData packed = wire_packed(&same.base);
    AUTO_FREE UNUSED uint8_t *owned = packed.data;
    return mix(salt, packed);
}

static size_t bucket_of(const struct repeat_key *key)
{
    return ((size_t)key->bytes[0] << 8 | key->bytes[1]) % BUCKETS;
}

static struct repeat *find(const struct repeat_key *key)
{
    struct repeat *repeat = SLIST_FIRST(&buckets[bucket_of(key)]);

    while (repeat && memcmp(&repeat->key, key, sizeof(*key)) != 0)
        repeat = SLIST_NEXT(repeat, link);
    return repeat;
}

static void flush_one(struct repeat *repeat)
{
    Portero__Record record = PORTERO__RECORD__INIT;

    record.kind = PORTERO__RECORD__KIND__REPEAT;
    record.ref = repeat->seq;
    record.count = repeat->unflushed;
    record.tool = repeat->tool;
    record.arg = repeat->arg;
    record.target = repeat->target;
    record.op = (char *)repeat->op;
    record.outcome = repeat->outcome;
    record.via = repeat->via;
    record.probe = repeat->probe;
    repeat->unflushed = 0;
    journal_note(&record);
}

static void flush(bool even_without_seq, bool forget)
{
    for (size_t i = 0; kept_bytes && i < BUCKETS; i++) {
        for (struct repeat *repeat = SLIST_FIRST(&buckets[i]), *next; repeat; repeat = next) {
            next = SLIST_NEXT(repeat, link);
            if (repeat->unflushed && (repeat->seq || even_without_seq))
                flush_one(repeat);
            if (!forget)
                continue;
            SLIST_REMOVE_HEAD(&buckets[i], link);
            free(repeat);
        }
    }
}

/* Past the limit on records, time must not buy more of them either: the counts wait for the end. */
static void on_due(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    if (!is_past_record_limit(this_run->grant, this_run->state))
        flush(false, false);
    if (interval_ms < LAST_FLUSH_MS)
        interval_ms *= 2;
}

static ProtobufCBinaryData keep(ProtobufCBinaryData field, uint8_t *place)
{
    field.len = MIN(field.len, MAX_KEPT_ARG);
    if (field.len)
        memcpy(place, field.data, field.len);
    return (ProtobufCBinaryData){field.len, place};
}

static struct repeat *remember(const Portero__Record *attempt, const struct repeat_key *key)
{
    size_t size = sizeof(struct repeat) +
                  MIN(attempt->tool.len + attempt->arg.len + attempt->target.len, 3 * MAX_KEPT_ARG);
    struct repeat *repeat = xreallocarray(NULL, 1, size);

    if ((kept_bytes += size) > MAX_BYTES) {
        flush(true, true);
        kept_bytes = size;
    }
    *repeat = (struct repeat){.key = *key,
                              .outcome = attempt->outcome,
                              .via = attempt->via,
                              .probe = attempt->probe,
                              .op = attempt->op};
    repeat->tool = keep(attempt->tool, repeat->texts);
    repeat->arg = keep(attempt->arg, repeat->tool.data + repeat->tool.len);
    repeat->target = keep(attempt->target, repeat->arg.data + repeat->arg.len);
    SLIST_INSERT_HEAD(&buckets[bucket_of(key)], repeat, link);
    return repeat;
}

bool repeats_count(const Portero__Record *attempt, bool is_like_last, struct repeat_key *key,
                   uint64_t *seq)
{
    static struct repeat_key kind;

    kind = is_like_last ? kind : kind_of(attempt);
    /* Past the limit on records, varying the arguments must not buy more of them. */
    *key = is_past_record_limit(this_run->grant, this_run->state)
               ? kind
               : mix(mix(kind, attempt->arg), attempt->target);
    struct repeat *repeat = find(key);
    if (!repeat)
        repeat = remember(attempt, key);
    if (repeat->recorded < (attempt->via == PORTERO__RECORD__VIA__WITNESS ? 1 : CALLS_RECORDED)) {
        repeat->recorded++;
        return false;
    }
    repeat->unflushed++;
    *seq = repeat->seq;
    if (!event_pending(due, EV_TIMEOUT, NULL))
        run_set_timer(due, interval_ms);
    return true;
}

void repeats_recorded(const struct repeat_key *key, uint64_t seq)
{
    struct repeat *repeat = find(key);

    if (repeat && seq)
        repeat->seq = seq;
    else if (repeat && repeat->recorded)
        repeat->recorded--;
}

static int start(const struct run *run, struct fault *fault UNUSED)
{
    this_run = run;
    randombytes_buf(&salt, sizeof(salt));
    due = run_watch(-1, 0, on_due, NULL, 0);
    return 0;
}

static void report(Portero__Ended *ended UNUSED)
{
    flush(true, false);
    event_del(due);
}

const struct part repeats_part = {.start = start, .report = report};
