/* Drives the store without a broker, for benchmarks and tests.
 *
 *   store-bench commit DIR N        seconds per plain synced LMDB commit of one put: the floor
 *   store-bench append DIR N        seconds per store_append() of one record
 *   store-bench open DIR N          seconds per store_open(), one append and store_close()
 *   store-bench fill DIR N          adds N made-up records in large batches
 *   store-bench hold DIR            stops itself in the middle of a write
 *   store-bench feed DIR            appends what stdin says, and prints the last seq of each
 * commit: "r HEX" is a record, "b HEX" a blob, an empty line commits */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "broker/query/reader.h"
#include "broker/record/writer.h"
#include "proto/text.h"

enum {
    BATCH = 8192,
    RUN_LENGTH = 1000,
};

static struct fault fault;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void must(bool fine)
{
    if (!fine)
        die("%s", fault.text);
}

static void must_lmdb(int error)
{
    if (error)
        die("%s", mdb_strerror(error));
}

static struct store *open_store(const char *path)
{
    struct store *store = store_open(path, &fault);
    must(store);
    return store;
}

static double time_commits(const char *path, uint64_t count)
{
    uint8_t value[160] = {0};
    MDB_env *env;
    MDB_txn *txn;
    MDB_dbi table;

    mkdir(path, 0700);
    must_lmdb(mdb_env_create(&env));
    must_lmdb(mdb_env_set_mapsize(env, 1024 * MIB));
    must_lmdb(mdb_env_open(env, path, 0, 0600));
    double began = now();
    for (uint64_t i = 0; i < count; i++) {
        must_lmdb(mdb_txn_begin(env, NULL, 0, &txn));
        must_lmdb(mdb_dbi_open(txn, NULL, 0, &table));
        must_lmdb(mdb_put(txn, table, &NUMBER_KEY((uint64_t)clock_wall_ns()),
                          &VALUE(value, sizeof(value)), 0));
        must_lmdb(mdb_txn_commit(txn));
    }
    double spent = now() - began;
    mdb_env_close(env);
    return spent;
}

struct made_up {
    Record record;
    Portero__Trigger trigger;
    Portero__Start start;
    struct blob content;
    char run[20], agent[16], arg[64], target[96], source[32];
};

/* Record `index` of a store in which a run is 1,000 records, a second apart, and 1 in 100 is
 * refused. Runs take turns among 40 users, and each 100 records name the same content. */
static Record *make_up(struct made_up *made, uint64_t index)
{
    static const char *const tools[] = {"fs.read", "fs.read", "fs.read", "fs.write", "fs.list"};
    uint64_t run = index / RUN_LENGTH, step = index % RUN_LENGTH;
    Record *record = &made->record;

    portero__record__init(record);
    snprintf(made->run, sizeof(made->run), "%016" PRIx64, (run + 1) * 0x9e3779b97f4a7c15);
    snprintf(made->agent, sizeof(made->agent), "agent-%" PRIu64, run % 20);
    record->run = made->run;
    record->agent = made->agent;
    record->time_ns = (int64_t)(1700000000 + index) * 1000000000;
    record->kind = step == 0 ? KIND(START) : step == RUN_LENGTH - 1 ? KIND(END) : KIND(ATTEMPT);
    if (step == 0) {
        portero__start__init(record->start = &made->start);
        made->start.uid = (uint32_t)(1000 + run % 40);
    }
    if (record->kind != KIND(ATTEMPT))
        return record;

    snprintf(made->arg, sizeof(made->arg), "%" PRIu64 "-%" PRIu64, run, step / 100);
    made->content = blob_of(made->arg, strlen(made->arg));
    record->sha256 = (ProtobufCBinaryData){SHA256_SIZE, made->content.sha256};
    snprintf(made->arg, sizeof(made->arg), "tickets/%" PRIu64 "/note-%" PRIu64 ".txt", run, step);
    snprintf(made->target, sizeof(made->target), "/home/user/project/%s", made->arg);
    record->tool = wire_bytes(tools[index % COUNT(tools)]);
    record->arg = wire_bytes(made->arg);
    record->target = wire_bytes(made->target);
    record->outcome = step % 100 == 50 ? OUTCOME_OUT_OF_SCOPE : OUTCOME_ALLOWED;
    record->rule = "tools[0].scope[0]";
    record->via = VIA(BROKER);
    record->strength = PORTERO__RECORD__STRENGTH__ENFORCED;
    if (record->outcome != OUTCOME_ALLOWED) {
        portero__trigger__init(record->trigger = &made->trigger);
        snprintf(made->source, sizeof(made->source), "inbox/%" PRIu64 ".eml", run / 10);
        made->trigger.source = wire_bytes(made->source);
        made->trigger.basis = PORTERO__TRIGGER__BASIS__INJECTION;
    }
    return record;
}

static double time_appends(const char *path, uint64_t count, size_t batch, bool reopen)
{
    AUTO_FREE struct made_up *made = xcalloc(batch, sizeof(*made));
    AUTO_FREE Record **records = xcalloc(batch, sizeof(*records));
    struct store *store = open_store(path);
    double began = now();

    for (uint64_t index = 0; index < count;) {
        size_t filled = 0;
        for (; filled < batch && index < count; filled++)
            records[filled] = make_up(&made[filled], index++);
        if (reopen) {
            store_close(store);
            store = open_store(path);
        }
        must(store_append(store, records, filled, NULL, 0, &fault) == 0);
    }
    double spent = now() - began;
    store_close(store);
    return spent;
}

static int stop_here(struct txn *txn UNUSED, void *context UNUSED, struct fault *problem UNUSED)
{
    return raise(SIGSTOP);
}

static void feed(struct store *store)
{
    AUTO_FREE Record **records = NULL;
    AUTO_FREE struct blob *blobs = NULL;
    AUTO_FREE char *line = NULL;
    size_t record_count = 0, blob_count = 0, room = 0, size;

    for (ssize_t length; (length = getline(&line, &room, stdin)) > 0;) {
        if (length > 2) {
            AUTO_FREE uint8_t *bytes = xcalloc((size_t)length, 1);
            sodium_hex2bin(bytes, (size_t)length, line + 2, (size_t)length - 2, "\n", &size, NULL);
            if (*line == 'b')
                *APPEND(blobs, blob_count) = blob_of(take_pointer(&bytes), size);
            else if (!(*APPEND(records, record_count) = portero__record__unpack(NULL, size, bytes)))
                die("malformed record");
            continue;
        }
        must(store_append(store, records, record_count, blobs, blob_count, &fault) == 0);
        printf("%" PRIu64 "\n", store->frontier.size);
        fflush(stdout);
        while (record_count)
            wire_free(&records[--record_count]);
        while (blob_count)
            free((void *)blobs[--blob_count].bytes);
    }
}

int main(int argc, char **argv)
{
    uint64_t count = 0;

    store_explain_crashes(EXIT_PORTERO);
    if (argc == 3 && (equal(argv[1], "feed") || equal(argv[1], "hold"))) {
        struct store *store = open_store(argv[2]);
        if (equal(argv[1], "feed"))
            feed(store);
        else
            must(db_write(&store->db, stop_here, NULL, &fault) == 0);
        store_close(store);
        return 0;
    }
    if (argc != 4 || !text_to_number(argv[3], UINT32_MAX, &count) || !count)
        die("usage: store-bench commit|append|open|fill DIR N, or feed|hold DIR");
    double spent = equal(argv[1], "commit")
                       ? time_commits(argv[2], count)
                       : time_appends(argv[2], count, equal(argv[1], "fill") ? BATCH : 1,
                                      equal(argv[1], "open"));
    printf("%.9f\n", spent / (double)count);
    return 0;
}
