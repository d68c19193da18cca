/* Unlike a feed, it goes on after a restore, and while its cursor cannot be saved: an alert that
 * comes twice does less harm than a request that nobody hears of. */
#include "tools/alerts/notifier.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "tools/record/cursor.h"
#include "tools/record/follow.h"

enum {
    SAVE_MS = 1000,
    STOP_MS = 2000, /* for tries that are under way */
};

struct loop {
    struct notifier settings;
    struct cursor cursor; /* as of the last look */
    uint64_t saved_seq;
    bool has_begun, cannot_save;
    int64_t next_save_ms, stop_ms;

    /* Without a cursor that fits the store, refusals count from the last time that it was known to
     * fit. That is 0 before the first start, when they count from now. */
    bool has_place;
    int64_t known_ns;
};

static volatile sig_atomic_t stopping;

static void on_signal(int number UNUSED)
{
    stopping = 1;
}

static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_RESETHAND};

    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* as under nohup */
        sigaction(SIGHUP, &action, NULL);
}

/* Returns a lock. It is on a file of its own, as saving replaces the cursor. */
static int open_cursor(struct loop *loop, struct fault *fault)
{
    const char *path = loop->settings.cursor_path;
    AUTO_FREE char *lock_path = xformat("%s.lock", path);
    struct stat status;

    if (cursor_load(&loop->cursor, path, fault) < 0)
        return -1;
    AUTO_CLOSE int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (lock < 0)
        return fail_errno(fault, "--cursor needs a folder that uid %u can write: cannot open %s",
                          geteuid(), lock_path);
    if (flock(lock, LOCK_EX | LOCK_NB) < 0)
        return fail(fault,
                    "another `portero alerts` has the cursor %s; end it, or give this one a "
                    "--cursor of its own",
                    path);
    if (stat(path, &status) == 0)
        loop->known_ns = TIME_NS(status.st_mtim);
    else if (mknod(path, S_IFREG | 0600, 0) < 0) /* its time serves until there is a store */
        return fail_errno(fault, "cannot save the cursor %s", path);
    loop->has_place = *loop->cursor.origin;
    loop->settings.refusals->seen = loop->saved_seq = loop->cursor.seq;
    return take_fd(&lock);
}

static void save_cursor(struct loop *loop)
{
    struct fault fault;

    loop->cursor.seq = refusals_done(loop->settings.refusals);
    if (!*loop->cursor.origin || loop->cursor.seq == loop->saved_seq)
        return;
    bool is_saved = cursor_save(&loop->cursor, loop->settings.cursor_path, &fault) == 0;
    if (is_saved)
        loop->saved_seq = loop->cursor.seq;
    else if (!loop->cannot_save)
        complain("%s; going on, but a restart may repeat alerts", fault.text);
    loop->cannot_save = !is_saved;
    loop->next_save_ms = clock_steady_ms() + SAVE_MS;
}

static bool note_seq_before(void *seq, const Record *record)
{
    *(uint64_t *)seq = record->seq - 1;
    return false;
}

static int step_refusals(struct loop *loop, const struct follower *follower, struct fault *fault)
{
    struct refusals *refusals = loop->settings.refusals;
    struct query later = {.since_ns = loop->known_ns, .limit = 1};

    if (!loop->has_place) {
        refusals->seen = follower->status.size;
        if (loop->known_ns &&
            reader_query(follower->reader, &later, note_seq_before, &refusals->seen, fault) < 0)
            return -1;
        loop->has_place = true;
        loop->saved_seq = UINT64_MAX;
    }
    if (refusals_step(refusals, follower->reader, follower->status.size, fault) < 0)
        return -1;
    if (*follower->status.key) {
        memcpy(loop->cursor.origin, follower->origin, sizeof(follower->origin));
        loop->cursor.tree = follower->tree;
        loop->known_ns = clock_wall_ns();
    }
    if (clock_steady_ms() >= loop->next_save_ms)
        save_cursor(loop);
    return 0;
}

static int step(struct follower *follower, void *context, struct fault *fault)
{
    struct loop *loop = context;
    struct waiting *waiting = loop->settings.waiting;
    struct refusals *refusals = loop->settings.refusals;
    bool is_busy = waiting && lane_collect(&waiting->lane);

    if (refusals) {
        is_busy |= lane_collect(&refusals->lane);
        refusals_settle(refusals);
    }
    if (stopping) {
        loop->stop_ms = loop->stop_ms ? loop->stop_ms : clock_steady_ms() + STOP_MS;
        return is_busy && clock_steady_ms() < loop->stop_ms ? FOLLOW_UNFINISHED : 0;
    }
    if ((waiting && waiting_step(waiting, follower->reader, follower->status.size, fault) < 0) ||
        (refusals && step_refusals(loop, follower, fault) < 0))
        return -1;
    if (!loop->has_begun)
        complain("%s", loop->settings.greeting);
    loop->has_begun = true;
    return FOLLOW_UNFINISHED;
}

int notifier_run(const struct notifier *notifier, const struct arguments *arguments,
                 struct fault *fault)
{
    struct loop loop = {.settings = *notifier};
    AUTO_CLOSE int lock = notifier->refusals ? open_cursor(&loop, fault) : -1;

    if (notifier->refusals && lock < 0)
        return -1;
    catch_signals();
    for (;;) {
        struct follower follower = {.arguments = arguments, .tree = loop.cursor.tree};

        memcpy(follower.origin, loop.cursor.origin, sizeof(follower.origin));
        int result = follow(&follower, -1, step, &loop, fault);
        if (result == 0 || fault->code != ESTALE) {
            if (notifier->refusals)
                save_cursor(&loop);
            return result;
        }
        complain("%s; going on with its new records", fault->text);
        loop.cursor = (struct cursor){0};
        loop.has_place = false;
        if (notifier->refusals)
            refusals_clear(notifier->refusals);
    }
}
