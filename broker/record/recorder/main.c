/* portero-recorder: writes one run's records, for the broker on descriptor 3. It alone holds the
 * store and the signing key, and it reads nothing that a capsule wrote but the records' bytes. Once
 * the store is open it can open no file. */
#include <sys/stat.h>

#include "broker/record/allowance.h"
#include "broker/record/writer.h"
#include "proto/arena.h"
#include "proto/lockdown.h"
#include "proto/recorder.pb-c.h"
#include "proto/wire.h"

enum {
    BROKER_FD = 3,
    MAX_COMMIT = 128 * 1024 * 1024,
};

static const int allowed_calls[] = {
    SCMP_SYS(statx),     SCMP_SYS(newfstatat), SCMP_SYS(fstatfs),   SCMP_SYS(pread64),
    SCMP_SYS(pwrite64),  SCMP_SYS(pwritev),    SCMP_SYS(ftruncate), SCMP_SYS(fallocate),
    SCMP_SYS(fdatasync), SCMP_SYS(fsync),      SCMP_SYS(kill), /* SIGCONT, to a stopped process that
                                                                  holds the store */
};

struct records {
    Record **items;
    size_t count;
};

static void unpack(struct arena *arena, const Portero__Commit *commit, size_t at,
                   struct records *records)
{
    Record *record = arena_unpack(arena, commit->records[at].data, commit->records[at].len);
    const Portero__Series *series =
        at < commit->n_series
            ? arena_unpack_as(arena, &portero__series__descriptor, commit->series[at])
            : NULL;

    if (!record || !series || series->n_args != series->n_times_ns ||
        series->n_targets != series->n_times_ns)
        die("the broker sent a malformed record");
    if (!series->n_times_ns)
        *APPEND(records->items, records->count) = record;
    for (size_t i = 0; i < series->n_times_ns; i++) {
        record->time_ns = series->times_ns[i];
        record->arg = wire_bytes(series->args[i]);
        record->target = wire_bytes(series->targets[i]);
        *APPEND(records->items, records->count) = arena_copy(arena, record, sizeof(*record));
    }
}

/* Returns the first record's seq, or 0. */
static uint64_t append(struct store *store, const Portero__Commit *commit, struct fault *fault)
{
    static struct arena arena;
    struct records unpacked = {0};
    AUTO_FREE struct blob *blobs = xcalloc(commit->n_blobs, sizeof(*blobs));

    arena_clear(&arena);
    for (size_t i = 0; i < commit->n_records; i++)
        unpack(&arena, commit, i, &unpacked);
    AUTO_FREE Record **records = unpacked.items;

    for (size_t i = 0; i < commit->n_blobs; i++) {
        const Portero__Commit__Blob *blob = commit->blobs[i];
        if (blob->sha256.len != SHA256_SIZE)
            die("the broker sent a malformed blob");
        blobs[i] = (struct blob){.bytes = blob->content.data, .length = blob->content.len};
        memcpy(blobs[i].sha256, blob->sha256.data, SHA256_SIZE);
    }
    int result = store_append(store, records, unpacked.count, blobs, commit->n_blobs, fault);
    return result < 0 ? 0 : records[0]->seq;
}

int main(void)
{
    struct fault fault;

    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    umask(077);
    store_explain_crashes(EXIT_PORTERO);
    const Portero__OpenStore *open =
        wire_receive(BROKER_FD, &portero__open_store__descriptor, MAX_COMMIT, NULL);
    if (!open)
        die("portero-recorder is started by portero-broker");
    const Portero__Terms *terms = open->terms;
    if (terms)
        allowance_impose(&(struct allowance){terms->uid, terms->records_per_day,
                                             terms->bytes_per_day, terms->store_bytes});
    struct store *store = store_open(open->state, &fault);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));

    for (bool first = true;; first = false) {
        AUTO_FDS struct wire_fds folders = {0};
        AUTO_MESSAGE Portero__Commit *commit =
            wire_receive(BROKER_FD, &portero__commit__descriptor, MAX_COMMIT, &folders);
        Portero__Committed answer = PORTERO__COMMITTED__INIT;

        for (size_t i = 0; i < folders.count; i++)
            if (fsync(folders.fd[i]) < 0)
                complain("a mail in the outbox may not survive a power cut: %s", strerror(errno));
        if (folders.count)
            continue;
        if (!commit || !commit->n_records)
            _exit(0);
        int error = store && first ? db_require_file(&store->db, open->socket, -1) : 0;
        if (error && db_explain(&store->db, error, &fault) < 0)
            store = NULL;
        if (!store || !(answer.first_seq = append(store, commit, &fault))) {
            answer.code = store ? fault.code : ESTALE;
            answer.error = fault.text;
        }
        /* Nobody waits for its exit, so by its last answer it no longer counts as using the store.
         */
        if (store && commit->last)
            close_fd(&store->db.lock);
        if (wire_send(BROKER_FD, &answer.base, NULL, 0) < 0 || commit->last)
            _exit(0);
    }
}
