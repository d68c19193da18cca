/* Events go out in batches, and the cursor moves only once a batch is on disk under the output's
 * name, or a server has taken it. So after a crash, an outage or a rotation some may come twice,
 * but none is lost. A batch that failed is made anew, so that the store is not held open meanwhile.
 */
#include "tools/record/feed.h"

#include <inttypes.h>
#include <signal.h>

#include "broker/query/remote.h"
#include "tools/record/cursor.h"
#include "tools/record/delivery.h"
#include "tools/record/follow.h"
#include "tools/record/logfile.h"

enum {
    BATCH_RECORDS = 10000,
    WRITE_AT = 64 * 1024,
    GATHER_MS = 1000, /* between POSTs once it has caught up: servers want few and large ones */
    HEARTBEAT_SECONDS = 300,
    MOST_HEARTBEAT_SECONDS = 24 * 3600,
};

struct feed {
    const struct event_format *format;
    struct event_source source;
    bool posts; /* to `delivery`, and not to `file` */
    struct delivery delivery;
    struct logfile file;
    int64_t sent_ms, heartbeat_ms; /* the second is 0 for none */
    const char *run, *cursor_path;
    struct cursor cursor; /* as of the last whole batch */
    struct buf lines;

    /* The batch in progress. */
    uint64_t seq, count;
    bool is_cut;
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

static void add_event(struct feed *feed, const struct event *event)
{
    if (!feed->lines.length && feed->format->begin)
        feed->format->begin(&feed->lines, &feed->source);
    feed->format->add(&feed->lines, event);
}

static void end_lines(struct feed *feed)
{
    if (feed->lines.length && feed->format->end)
        feed->format->end(&feed->lines);
    if (feed->lines.failed)
        die("out of memory");
}

static int write_lines(struct feed *feed, struct fault *fault)
{
    end_lines(feed);
    return logfile_write(&feed->file, &feed->lines, fault);
}

static bool add_record(void *context, const Record *record)
{
    struct feed *feed = context;
    AUTO_EVENT struct event event = {0};

    if ((feed->result = event_of_record(&event, &feed->source, record, feed->fault)) < 0)
        return false;
    add_event(feed, &event);
    if (!feed->posts && feed->lines.length >= WRITE_AT &&
        (feed->result = write_lines(feed, feed->fault)) < 0)
        return false;
    feed->seq = record->seq;
    feed->is_cut = ++feed->count == BATCH_RECORDS || stopping ||
                   (feed->posts && feed->lines.length >= feed->delivery.batch_size);
    return !feed->is_cut;
}

/* Returns 1 once the batch is where it belongs, and 0 if it must be made again. */
static int hand_over(struct feed *feed, struct fault *fault)
{
    if (feed->posts) {
        end_lines(feed);
        return feed->lines.length
                   ? delivery_post(&feed->delivery, &feed->lines, feed->count > 1, &stopping, fault)
                   : 1;
    }
    if (write_lines(feed, fault) < 0 ||
        logfile_check(&feed->file, feed->cursor_path != NULL, fault) < 0)
        return -1;
    /* A file that was moved meanwhile may be gone, or compressed without these lines. */
    return !logfile_was_moved(&feed->file);
}

/* Sends the next batch, and leaves in feed->seq how far it came. Returns as hand_over() does. */
static int send_batch(struct feed *feed, struct follower *follower, struct fault *fault)
{
    uint64_t size = follower->status.size;
    struct query query = {.run = feed->run, .after = feed->cursor.seq, .before = size + 1};
    struct store_status after;

    feed->seq = query.after;
    feed->count = 0;
    feed->is_cut = false;
    feed->result = 0;
    feed->fault = fault;
    buf_truncate(&feed->lines, 0);
    if (reader_query(follower->reader, &query, add_record, feed, fault) < 0 ||
        (feed->result < 0 && fault->code != ENOENT)) /* a record that was pruned meanwhile */
        return -1;
    if (feed->result == 0 && (!feed->is_cut || feed->seq == size)) {
        AUTO_EVENT struct event checkpoint = {0};
        event_of_checkpoint(&checkpoint, &feed->source, &follower->status, follower->tree);
        add_event(feed, &checkpoint);
        feed->seq = size;
    }
    /* This also fails if the daemon left during the batch, which may then lack an excerpt. */
    if (reader_status(follower->reader, &after, fault) < 0)
        return -1;
    if (feed->result < 0 && after.erased <= feed->seq)
        return fail(fault, "record %" PRIu64 " cannot be read; run `portero verify`",
                    feed->seq + 1);
    if (after.erased > feed->seq)
        feed->seq = after.erased < size ? after.erased : size;

    int sent = hand_over(feed, fault);
    if (sent > 0 && after.erased > query.after &&
        (query.after || after.erased > follower->status.erased))
        complain("records %" PRIu64 " to %" PRIu64 " were pruned before they were exported%s",
                 query.after + 1, after.erased,
                 after.erased > follower->status.erased ? ", or while they were" : "");
    return sent;
}

/* A quiet host repeats its checkpoint, or nobody could tell it from one that has stopped. */
static bool has_news(const struct feed *feed, uint64_t size)
{
    return feed->cursor.seq < size ||
           (size && feed->heartbeat_ms && clock_steady_ms() - feed->sent_ms >= feed->heartbeat_ms);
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
    feed->source.reader = follower->reader;
    feed->source.log_name = follower->origin;
    owners_free(&feed->source.owners); /* or it would grow with every run, for months */
    while (has_news(feed, size) && !stopping) {
        if (clock_steady_ms() < feed->delivery.next_try_ms)
            return FOLLOW_UNFINISHED;
        if (logfile_was_moved(&feed->file) && logfile_reopen(&feed->file, fault) < 0)
            return -1;
        int sent = send_batch(feed, follower, fault);
        if (sent < 0 || (sent && move_cursor(feed, follower, feed->seq, fault) < 0))
            return -1;
        if (sent)
            feed->sent_ms = clock_steady_ms();
        if (sent && feed->posts && feed->seq == size)
            feed->delivery.next_try_ms = feed->sent_ms + GATHER_MS;
    }
    /* A cursor without a tree gets one at once. */
    if (size && feed->cursor.seq > feed->cursor.tree.size &&
        move_cursor(feed, follower, feed->cursor.seq, fault) < 0)
        return -1;
    return !stopping;
}

static int run_feed(struct feed *feed, struct follower *follower, struct fault *fault)
{
    if (feed->posts &&
        delivery_open(&feed->delivery, follower->arguments, feed->format->content_type, fault) < 0)
        return -1;
    if ((feed->cursor_path && cursor_load(&feed->cursor, feed->cursor_path, fault) < 0) ||
        logfile_reopen(&feed->file, fault) < 0)
        return -1;
    memcpy(follower->origin, feed->cursor.origin, sizeof(follower->origin));
    follower->tree = feed->cursor.tree;
    catch_signals();
    if (flag(follower->arguments, "follow"))
        remote_survive_loss();

    bool prints = !feed->posts && !feed->file.path;
    int result = follow(follower, prints ? STDOUT_FILENO : -1, send_news, feed, fault);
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

static int64_t flag_heartbeat_ms(const struct arguments *arguments)
{
    uint64_t seconds = flag_number(arguments, "heartbeat");

    if (seconds > MOST_HEARTBEAT_SECONDS)
        misused(arguments, "--heartbeat takes at most %d seconds", MOST_HEARTBEAT_SECONDS);
    if (!seconds && flag(arguments, "to") && flag(arguments, "follow"))
        seconds = HEARTBEAT_SECONDS;
    return (int64_t)seconds * 1000;
}

int feed_export(const struct arguments *arguments, const struct event_format *format,
                struct reader *reader, const char *run, struct fault *fault)
{
    struct follower follower = {.arguments = arguments, .reader = reader};
    struct feed feed = {.format = format,
                        .posts = flag(arguments, "to"),
                        .file = {flag_output(arguments), -1},
                        .sent_ms = clock_steady_ms(),
                        .heartbeat_ms = flag_heartbeat_ms(arguments),
                        .run = run,
                        .cursor_path = flag(arguments, "cursor"),
                        .lines = BUF(SIZE_MAX)};

    gethostname(feed.source.host, sizeof(feed.source.host) - 1);
    int result = run_feed(&feed, &follower, fault);
    reader_close(&follower.reader);
    delivery_close(&feed.delivery);
    buf_free(&feed.lines);
    return result;
}
