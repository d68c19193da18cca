#include "broker/observe/backup.h"

#include <sodium.h>
#include <sys/param.h>

#include "broker/policy/guard.h"
#include "proto/channel.h"
#include "proto/path.h"

enum {
    SLOTS = 1 << 17,
    BATCH_MS = 50,
    /* For `undo --since`, a path that changes again is kept again, at this rate. */
    VERSION_EVERY_MS = 50,
    VERSION_BURST_MS = 200 * VERSION_EVERY_MS,
};

/* The paths that the worker knows. One that is pushed out only costs another wait. */
static struct slot {
    _Atomic uint64_t hash;
    _Atomic size_t question; /* it is kept once this many are answered */
} slots[SLOTS];
static _Atomic int64_t next_version_ms;

static struct waiter {
    void (*done)(void *context);
    void *context;
} * waiters; /* one for each open question */
static _Atomic size_t asked, answered;

static struct channel *worker; /* NULL until the first change, and once it has ended */
static struct event *due;      /* NULL until the first change */
static Portero__Touches batch = PORTERO__TOUCHES__INIT;

/* With `as_folder`, a path stands for the new names in it. */
static uint64_t hash_of(const char *path, bool as_folder)
{
    uint64_t hash;

    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)path, strlen(path),
                     (uint8_t[crypto_shorthash_KEYBYTES]){as_folder});
    return hash;
}

static bool is_kept(uint64_t hash)
{
    return slots[hash % SLOTS].hash == hash && slots[hash % SLOTS].question <= answered;
}

static void remember(uint64_t hash)
{
    if (slots[hash % SLOTS].hash == hash)
        return;
    slots[hash % SLOTS].question = batch.answer ? asked + 1 : 0;
    slots[hash % SLOTS].hash = hash;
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

bool backup_has(const char *path)
{
    return next_version_ms > clock_steady_ms() && is_kept(hash_of(path, false));
}

Portero__Touch *backup_note(const char *path, TouchKind kind, int64_t time_ns)
{
    Portero__Touch *touch = *APPEND(batch.touches, batch.n_touches) = xcalloc(1, sizeof(*touch));

    portero__touch__init(touch);
    touch->kind = kind;
    touch->path = xstrdup(path);
    touch->time_ns = time_ns;
    if (batch.n_touches == 1)
        run_set_timer(due, BATCH_MS);
    return touch;
}

/* A folder that moves takes other paths along, and a file with several names changes under all. */
static bool reaches_further(const struct stat *status, TouchKind kind)
{
    return S_ISDIR(status->st_mode) ? kind >= TOUCH(MOVE_FROM)
                                    : kind <= TOUCH(ALTER) && status->st_nlink > 1;
}

void backup_touch(const struct capsule *capsule, const struct resolved *at, TouchKind kind)
{
    const char *root = files_root_of(capsule, at->path);
    bool changes_nothing =
        at->fd < 0 ? kind >= TOUCH(ALTER) && kind <= TOUCH(MOVE_FROM)
                   : kind == TOUCH(MAKE) || (kind == TOUCH(OPEN) && !S_ISREG(at->status.st_mode));

    if (changes_nothing || !root || capsule->grant->stage ||
        !(capsule->run->state->addition_count || grant_lets_write(capsule->grant, root)))
        return;
    if (!due)
        start_worker(capsule->run);
    Portero__Touch *touch = backup_note(at->path, kind, clock_wall_ns());
    AUTO_FREE char *parent = path_parent(at->path);
    uint64_t own = hash_of(at->path, false), folder = hash_of(parent, true);

    touch->absent = at->error == ENOENT;
    touch->waits = touch->absent
                       ? !is_kept(folder)
                       : at->fd < 0 || reaches_further(&at->status, kind) || !backup_has(at->path);
    if (touch->waits && is_kept(own) && next_version_ms <= clock_steady_ms())
        next_version_ms =
            MAX(next_version_ms, clock_steady_ms() - VERSION_BURST_MS) + VERSION_EVERY_MS;
    batch.answer |= touch->waits;
    remember(own);
    remember(folder);
    /* Elsewhere a new folder's first name waits, so that a person's edits there are noticed. */
    if (kind == TOUCH(MAKE) && guard_in_bulk_folder(capsule->grant, at->path))
        remember(hash_of(at->path, true));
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
    backup_touch(capsule, &(struct resolved){.path = (char *)path, .fd = -1}, TOUCH(OPEN));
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
