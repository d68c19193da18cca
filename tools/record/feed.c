/* Events go out in batches, and the cursor moves only once a batch is on disk under the output's
 * name. So after a crash or a rotation some may come twice, but none is lost. */
#include "tools/record/feed.h"

#include <inttypes.h>
#include <signal.h>

#include "broker/query/remote.h"
#include "tools/record/cursor.h"
#include "tools/record/follow.h"
#include "tools/record/logfile.h"
#include "tools/record/ocsf.h"

enum {
    BATCH_RECORDS = 10000,
    WRITE_AT = 64 * 1024,
};

struct feed {
    struct ocsf ocsf;
    struct logfile file;
    const char *run, *cursor_path;
    struct cursor cursor; /* as of the last whole batch */
    struct buf lines;

    /* The batch in progress. */
    uint64_t seq, count;
    struct fault *fault;
    int result;
};

static volatile sig_atomic_t stopping, told_to_reopen;

static void on_signal(int number)
{
    *(number == SIGHUP ? &told_to_reopen : &stopping) = 1;
}

/* The first SIGTERM lets it save its cursor; a second ends one that is stuck on a pipe. */
static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};

    sigaction(SIGHUP, &action, NULL);
    action.sa_flags |= SA_RESETHAND;
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

static bool send_record(void *context, const Record *record)
{
    struct feed *feed = context;

    feed->result = ocsf_record(&feed->lines, &feed->ocsf, record, feed->fault);
    if (feed->result == 0 && feed->lines.length >= WRITE_AT)
        feed->result = logfile_write(&feed->file, &feed->lines, feed->fault);
    if (feed->result < 0)
        return false;
    feed->seq = record->seq;
    return ++feed->count < BATCH_RECORDS && !stopping;
}

/* Adds the next batch to the output, and leaves in feed->seq how far it came. */
static int send_batch(struct feed *feed, struct follower *follower, struct fault *fault)
{
    struct query query = {
        .run = feed->run, .after = feed->cursor.seq, .before = follower->status.size + 1};
    struct store_status after;

    feed->seq = query.after;
    feed->count = 0;
    feed->result = 0;
    feed->fault = fault;
    buf_truncate(&feed->lines, 0);
    if (reader_query(follower->reader, &query, send_record, feed, fault) < 0 ||
        (feed->result < 0 && fault->code != ENOENT)) /* a record that was pruned meanwhile */
        return -1;
    if (feed->result == 0 && feed->count < BATCH_RECORDS && !stopping) {
        ocsf_checkpoint(&feed->lines, &feed->ocsf, &follower->status, follower->tree);
        feed->seq = follower->status.size;
    }
    /* This also fails if the daemon left during the batch, which may then lack an excerpt. */
    if (reader_status(follower->reader, &after, fault) < 0)
        return -1;
    if (feed->result < 0 && after.erased <= feed->seq)
        return fail(fault, "record %" PRIu64 " cannot be read; run `portero verify`",
                    feed->seq + 1);
    if (after.erased > query.after && (query.after || after.erased > follower->status.erased))
        complain("records %" PRIu64 " to %" PRIu64 " were pruned before they were exported%s",
                 query.after + 1, after.erased,
                 after.erased > follower->status.erased ? ", or while they were" : "");
    if (after.erased > feed->seq)
        feed->seq = after.erased < follower->status.size ? after.erased : follower->status.size;
    if (logfile_write(&feed->file, &feed->lines, fault) < 0)
        return -1;
    return logfile_check(&feed->file, feed->cursor_path != NULL, fault);
}

static int move_cursor(struct feed *feed, const struct follower *follower, uint64_t seq,
                       struct fault *fault)
{
    memcpy(feed->cursor.origin, follower->origin, sizeof(follower->origin));
    feed->cursor.seq = seq;
    feed->cursor.tree = follower->tree;
    return feed->cursor_path ? cursor_save(&feed->cursor, feed->cursor_path, fault) : 0;
}

static int send_news(struct follower *follower, void *context, struct fault *fault)
{
    struct feed *feed = context;
    uint64_t size = follower->status.size;

    if (told_to_reopen) {
        told_to_reopen = 0;
        if (logfile_reopen(&feed->file, fault) < 0)
            return -1;
    }
    if (*follower->status.key && feed->cursor.seq > size) {
        fault_set(fault, 0, "the store was cut or restored from a backup");
        fault->code = ESTALE;
        return -1;
    }
    feed->ocsf.reader = follower->reader;
    feed->ocsf.log_name = follower->origin;
    while (feed->cursor.seq < size && !stopping) {
        if ((logfile_was_moved(&feed->file) && logfile_reopen(&feed->file, fault) < 0) ||
            send_batch(feed, follower, fault) < 0)
            return -1;
        /* A file that was moved meanwhile may be gone, or compressed without these lines. */
        if (!logfile_was_moved(&feed->file) && move_cursor(feed, follower, feed->seq, fault) < 0)
            return -1;
    }
    /* A cursor without a tree gets one at once. */
    if (size && feed->cursor.seq > feed->cursor.tree.size &&
        move_cursor(feed, follower, feed->cursor.seq, fault) < 0)
        return -1;
    return !stopping;
}

static int run_feed(struct feed *feed, struct follower *follower, struct fault *fault)
{
    if ((feed->cursor_path && cursor_load(&feed->cursor, feed->cursor_path, fault) < 0) ||
        logfile_reopen(&feed->file, fault) < 0)
        return -1;
    memcpy(follower->origin, feed->cursor.origin, sizeof(follower->origin));
    follower->tree = feed->cursor.tree;
    catch_signals();
    if (flag(follower->arguments, "follow"))
        remote_survive_loss();

    int result = follow(follower, feed->file.path ? -1 : STDOUT_FILENO, send_news, feed, fault);
    if (result > 0) { /* the feed has not ended well, and its supervisor must know */
        raise(SIGPIPE);
        return fail(fault, "cannot write the events: %s", strerror(EPIPE));
    }
    if (result < 0 && fault->code == ESTALE && feed->cursor_path) {
        AUTO_FREE char *cause = xstrdup(fault->text);
        return fail(fault,
                    "%s. Remove the cursor %s to begin anew; an event that comes again keeps its "
                    "metadata.uid",
                    cause, feed->cursor_path);
    }
    return result;
}

int feed_export(const struct arguments *arguments, struct reader *reader, const char *run,
                struct fault *fault)
{
    struct follower follower = {.arguments = arguments, .reader = reader};
    struct feed feed = {.file = {flag_output(arguments), -1},
                        .run = run,
                        .cursor_path = flag(arguments, "cursor"),
                        .lines = BUF(SIZE_MAX)};

    gethostname(feed.ocsf.host, sizeof(feed.ocsf.host) - 1);
    int result = run_feed(&feed, &follower, fault);
    reader_close(&follower.reader);
    buf_free(&feed.lines);
    return result;
}
