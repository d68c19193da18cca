#include "broker/observe/repeats.h"

#include <sodium.h>

#include "proto/wire.h"

enum {
    BUCKETS = 4096,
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
    char *tool, *arg;
};

struct repeats {
    SLIST_HEAD(, repeat) buckets[BUCKETS];
    size_t bytes;
    struct event *due;
    int64_t interval_ms;
};

static void hash_field(crypto_generichash_state *state, const void *bytes, size_t length)
{
    crypto_generichash_update(state, (const uint8_t *)&length, sizeof(length));
    if (length)
        crypto_generichash_update(state, bytes, length);
}

static void make_key(const struct run *run, const Portero__Record *attempt, struct repeat_key *key)
{
    const ProtobufCBinaryData fields[] = {attempt->tool,
                                          attempt->arg,
                                          attempt->target,
                                          attempt->exe,
                                          wire_bytes(attempt->jail),
                                          wire_bytes(attempt->rule)};
    const int numbers[] = {attempt->outcome, attempt->via, attempt->probe};
    uint64_t limit = run->grant->limits.records;
    /* Past the limit on records, varying the arguments must not buy more of them. */
    bool past_limit = limit && run->state.records >= limit;
    crypto_generichash_state state;

    crypto_generichash_init(&state, NULL, 0, sizeof(key->bytes));
    hash_field(&state, numbers, sizeof(numbers));
    for (size_t i = 0; !past_limit && i < COUNT(fields); i++)
        hash_field(&state, fields[i].data, fields[i].len);
    crypto_generichash_final(&state, key->bytes, sizeof(key->bytes));
}

static size_t bucket_of(const struct repeat_key *key)
{
    return ((size_t)key->bytes[0] << 8 | key->bytes[1]) % BUCKETS;
}

static struct repeat *find(const struct repeats *repeats, const struct repeat_key *key)
{
    struct repeat *repeat = SLIST_FIRST(&repeats->buckets[bucket_of(key)]);

    while (repeat && memcmp(&repeat->key, key, sizeof(*key)) != 0)
        repeat = SLIST_NEXT(repeat, link);
    return repeat;
}

static void flush_one(struct run *run, struct repeat *repeat)
{
    Portero__Record record = PORTERO__RECORD__INIT;

    record.kind = PORTERO__RECORD__KIND__REPEAT;
    record.ref = repeat->seq;
    record.count = repeat->unflushed;
    record.tool = wire_bytes(repeat->tool);
    record.arg = wire_bytes(repeat->arg);
    record.outcome = repeat->outcome;
    record.via = repeat->via;
    record.probe = repeat->probe;
    repeat->unflushed = 0;
    journal_note(run, &record, NULL, NULL);
}

static void flush(struct run *run, bool even_without_seq, bool forget)
{
    for (size_t i = 0; run->repeats && i < BUCKETS; i++) {
        for (struct repeat *repeat = SLIST_FIRST(&run->repeats->buckets[i]), *next; repeat;
             repeat = next) {
            next = SLIST_NEXT(repeat, link);
            if (repeat->unflushed && (repeat->seq || even_without_seq))
                flush_one(run, repeat);
            if (!forget)
                continue;
            SLIST_REMOVE_HEAD(&run->repeats->buckets[i], link);
            free(repeat->tool);
            free(repeat->arg);
            free(repeat);
        }
    }
}

void repeats_flush(struct run *run)
{
    flush(run, true, false);
}

static void on_due(int fd UNUSED, short what UNUSED, void *argument)
{
    struct run *run = argument;

    flush(run, false, false);
    if (run->repeats->interval_ms < LAST_FLUSH_MS)
        run->repeats->interval_ms *= 2;
}

static char *keep(struct repeats *repeats, ProtobufCBinaryData field)
{
    size_t length = field.len < MAX_KEPT_ARG ? field.len : MAX_KEPT_ARG;
    repeats->bytes += length + sizeof(struct repeat);
    return xstrndup((const char *)field.data, length);
}

static struct repeat *remember(struct run *run, const Portero__Record *attempt,
                               const struct repeat_key *key)
{
    struct repeats *repeats = run->repeats;
    struct repeat *repeat = xcalloc(1, sizeof(*repeat));

    if (repeats->bytes > MAX_BYTES) {
        flush(run, true, true);
        repeats->bytes = 0;
    }
    *repeat = (struct repeat){
        .key = *key, .outcome = attempt->outcome, .via = attempt->via, .probe = attempt->probe};
    repeat->tool = keep(repeats, attempt->tool);
    repeat->arg = keep(repeats, attempt->arg);
    SLIST_INSERT_HEAD(&repeats->buckets[bucket_of(key)], repeat, link);
    return repeat;
}

bool repeats_count(struct run *run, const Portero__Record *attempt, struct repeat_key *key,
                   uint64_t *seq)
{
    if (!run->repeats) {
        run->repeats = xcalloc(1, sizeof(*run->repeats));
        run->repeats->due = run_watch(run, -1, 0, on_due, run, 0);
        run->repeats->interval_ms = FIRST_FLUSH_MS;
    }
    struct repeats *repeats = run->repeats;
    make_key(run, attempt, key);
    struct repeat *repeat = find(repeats, key);
    if (!repeat)
        repeat = remember(run, attempt, key);
    if (repeat->recorded < (attempt->via == PORTERO__RECORD__VIA__WITNESS ? 1 : CALLS_RECORDED)) {
        repeat->recorded++;
        return false;
    }
    repeat->unflushed++;
    *seq = repeat->seq;
    if (!event_pending(repeats->due, EV_TIMEOUT, NULL))
        event_add(repeats->due, &(struct timeval){repeats->interval_ms / 1000, 0});
    return true;
}

void repeats_recorded(struct run *run, const struct repeat_key *key, uint64_t seq)
{
    struct repeat *repeat = run->repeats ? find(run->repeats, key) : NULL;

    if (repeat && seq)
        repeat->seq = seq;
    else if (repeat && repeat->recorded)
        repeat->recorded--;
}
