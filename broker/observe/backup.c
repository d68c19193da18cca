#include "broker/observe/backup.h"

#include <sys/param.h>

#include "broker/policy/guard.h"
#include "proto/channel.h"
#include "proto/path.h"

enum {
    BATCH_MS = 50,
    /* For `undo --since`, a path that changes again is kept again, at this rate. */
    VERSION_EVERY_MS = 50,
    VERSION_BURST_MS = 200 * VERSION_EVERY_MS,
};

static struct waiter {
    void (*done)(void *context);
    void *context;
} * waiters; /* one for each open question */
static size_t asked, answered;

static struct channel *worker; /* NULL until the first change, and once it has ended */
static struct event *due;      /* NULL until the first change */
static Portero__Touches batch = PORTERO__TOUCHES__INIT;

static void remember(uint64_t hash)
{
    struct kept *slot = kept_slot(hash);

    if (slot->hash == hash)
        return;
    slot->question = batch.answer ? asked + 1 : 0;
    slot->hash = hash;
}

static void send_batch(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    if (worker)
        channel_send(worker, &batch.base, NULL, 0);
    while (batch.n_touches)
        wire_free(&batch.touches[--batch.n_touches]);
    free(take_pointer(&batch.touches));
    batch.answer = false;
    event_del(due);
}

static void on_answer(void *owner UNUSED, const void *message UNUSED, struct wire_fds *fds UNUSED)
{
    if (answered == asked)
        return;
    struct waiter first = waiters[0];

    memmove(waiters, waiters + 1, (asked - ++answered) * sizeof(first));
    tracing->answered = answered;
    first.done(first.context);
}

/* The log then lacks its last entry, from which `portero changes` knows. */
static void on_close(void *owner UNUSED, const char *problem UNUSED)
{
    channel_free(take_pointer(&worker));
    if (!batch.last)
        run_notice("portero-backup has ended, so changes from here on cannot be undone");
    while (answered < asked)
        on_answer(NULL, NULL, NULL);
}

static void start_worker(const struct run *run)
{
    static const struct channel_type type = {
        .incoming = &portero__touches__descriptor, .on_message = on_answer, .on_close = on_close};
    int socket = worker_start(WORKER_BACKUP, &(struct fault){0});

    due = run_watch(-1, 0, send_batch, NULL, 0);
    if (socket >= 0)
        worker = channel_new(run->base, socket, &type, NULL);
    else
        on_close(NULL, NULL);
}

void backup_touch(const struct capsule *capsule, const struct resolved *at, TouchKind kind,
                  int64_t passed_ns)
{
    const char *root = files_root_of(capsule, at->path);
    bool changes_nothing =
        at->error ? kind >= TOUCH(ALTER) && kind <= TOUCH(MOVE_FROM)
                  : kind == TOUCH(MAKE) || (kind == TOUCH(OPEN) && !S_ISREG(at->status.st_mode));

    if (changes_nothing || !root || capsule->grant->stage ||
        !(capsule->run->state->addition_count || grant_lets_write(capsule->grant, root)))
        return;
    if (!due)
        start_worker(capsule->run);
    Portero__Touch *touch = *APPEND(batch.touches, batch.n_touches) = xcalloc(1, sizeof(*touch));
    AUTO_FREE char *parent = path_parent(at->path);
    uint64_t own = kept_hash(at->path, false), folder = kept_hash(parent, true);

    portero__touch__init(touch);
    touch->kind = kind;
    touch->path = xstrdup(at->path);
    touch->time_ns = passed_ns ? passed_ns : clock_wall_ns();
    touch->absent = at->error == ENOENT;
    touch->waits =
        !passed_ns && ((at->error && !touch->absent) ||
                       !needs_no_backup(at->path, touch->absent ? NULL : &at->status, kind, false));
    if (batch.n_touches == 1)
        run_set_timer(due, BATCH_MS);
    if (touch->waits && is_kept(own) && tracing->next_version_ms <= clock_steady_ms())
        tracing->next_version_ms =
            MAX(tracing->next_version_ms, clock_steady_ms() - VERSION_BURST_MS) + VERSION_EVERY_MS;
    batch.answer |= touch->waits;
    remember(own);
    remember(folder);
    /* Elsewhere a new folder's first name waits, so that a person's edits there are noticed. */
    if (kind == TOUCH(MAKE) && guard_in_bulk_folder(capsule->grant, at->path))
        remember(kept_hash(at->path, true));
}

void backup_await(void (*done)(void *context), void *context)
{
    if (!worker || !batch.answer) {
        done(context);
        return;
    }
    waiters = xreallocarray(waiters, ++asked - answered, sizeof(*waiters));
    waiters[asked - answered - 1] = (struct waiter){done, context};
    send_batch(-1, 0, NULL);
}

void backup_file(const struct capsule *capsule, const char *path, void (*done)(void *context),
                 void *context)
{
    backup_touch(capsule, &(struct resolved){.path = (char *)path, .error = EAGAIN}, TOUCH(OPEN),
                 0);
    backup_await(done, context);
}

bool backup_finish(void)
{
    if (worker && !batch.last) {
        batch.last = true;
        send_batch(-1, 0, NULL);
    }
    return worker;
}
