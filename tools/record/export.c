/* portero export: a run as a bundle, or the whole store as a feed for a log platform. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>

#include "broker/daemon/link.h"
#include "broker/query/bundle.h"
#include "proto/io.h"
#include "proto/path.h"
#include "tools/record/ocsf.h"

static const char help[] =
    "Usage: portero export [RUN] [--content none|evidence|all] [--checkpoint FILE] [OPTION...]\n"
    "       portero export --format ocsf [--follow] [--cursor FILE] [OPTION...]\n"
    "Writes a run, by default the last, as a bundle that `portero verify` checks offline; or\n"
    "records and checkpoints as OCSF events, one a line.\n\n"
    "  --content WHICH     evidence (the default): the sources of triggers, and what people were\n"
    "                      asked; all: every snapshot too; none: records alone\n"
    "  --checkpoint FILE   prove the records against this checkpoint, not the latest\n"
    "  --follow            go on as records come\n"
    "  --cursor FILE       resume after the record named there, and keep it up to date\n"
    "  --output FILE       write there; events are appended\n" STORE_HELP;

enum {
    SAVE_EVERY = 10000
};

struct feed {
    struct ocsf ocsf;
    const char *cursor;
    uint64_t seq, saved;
    struct buf out;
    struct fault *fault;
    int result;
};

static volatile sig_atomic_t stopping;

static void on_stop(int signal_number UNUSED)
{
    stopping = 1;
}

static int cursor_load(struct feed *feed, const struct store_status *status)
{
    AUTO_BUF struct buf text = BUF(128 * KIB);

    if (!feed->cursor || (access(feed->cursor, F_OK) < 0 && errno == ENOENT))
        return 0;
    if (read_note(feed->cursor, &text, feed->fault) < 0)
        return -1;
    if (!text.length)
        return 0;
    char *rest = (char *)text.data;
    const char *origin = strsep(&rest, " "), *seq = strsep(&rest, "\n");
    if (!seq || !text_to_number(seq, INT64_MAX, &feed->seq))
        return fail(feed->fault, "%s is not a cursor; name a new file to begin anew", feed->cursor);
    if (!equal(origin, feed->ocsf.log_name) || feed->seq > status->size)
        return fail(
            feed->fault,
            "%s is the cursor of another store, or this one was cut; remove it to begin anew",
            feed->cursor);
    if (feed->seq < status->erased)
        complain("records %" PRIu64 " to %" PRIu64 " were pruned before they were exported",
                 feed->seq + 1, status->erased);
    feed->saved = feed->seq;
    return 0;
}

/* Only once the events are out: after a crash some may come twice, but none is lost. */
static int cursor_save(struct feed *feed)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail_errno(feed->fault, "cannot write the events");
    if (!feed->cursor || feed->seq == feed->saved)
        return 0;
    if (fdatasync(STDOUT_FILENO) < 0 && errno != EINVAL && errno != EROFS)
        return fail_errno(feed->fault, "cannot write the events");

    AUTO_FREE char *parent = path_parent(feed->cursor);
    AUTO_FREE char *text = xformat("%s %" PRIu64 "\n", feed->ocsf.log_name, feed->seq);
    AUTO_CLOSE int folder = open(*parent ? parent : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || replace_file(folder, path_name(feed->cursor), text, strlen(text), 0600) < 0)
        return fail_errno(feed->fault, "cannot save the cursor %s", feed->cursor);
    feed->saved = feed->seq;
    return 0;
}

static bool send_record(void *context, const Record *record)
{
    struct feed *feed = context;

    feed->result = ocsf_record(&feed->out, &feed->ocsf, record, feed->fault);
    if (feed->result < 0 || !emit(&feed->out))
        return false;
    feed->seq = record->seq;
    if (feed->seq % SAVE_EVERY == 0)
        feed->result = cursor_save(feed);
    return feed->result == 0 && !stopping;
}

static int send_news(struct feed *feed, const char *run)
{
    struct store_status status;

    if (reader_status(feed->ocsf.reader, &status, feed->fault) < 0)
        return -1;
    if (*status.key && !*feed->ocsf.log_name) {
        memcpy(feed->ocsf.log_name, status.key, strcspn(status.key, "+"));
        if (cursor_load(feed, &status) < 0)
            return -1;
    }
    if (feed->seq >= status.size)
        return 0;
    struct query query = {.run = run, .after = feed->seq, .before = status.size + 1};
    if (reader_query(feed->ocsf.reader, &query, send_record, feed, feed->fault) < 0 ||
        feed->result < 0)
        return -1;
    if (!stopping) {
        ocsf_checkpoint(&feed->out, &feed->ocsf, &status);
        emit(&feed->out);
        feed->seq = status.size;
    }
    return cursor_save(feed);
}

static int export_feed(const struct arguments *arguments, struct reader *reader, const char *run,
                       struct fault *fault)
{
    struct feed feed = {.ocsf.reader = reader,
                        .cursor = flag(arguments, "cursor"),
                        .out = BUF(SIZE_MAX),
                        .fault = fault};
    /* The first signal lets it save its cursor; a second ends one that is stuck on a pipe. */
    struct sigaction action = {.sa_handler = on_stop, .sa_flags = SA_RESTART | SA_RESETHAND};
    int result;

    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    gethostname(feed.ocsf.host, sizeof(feed.ocsf.host) - 1);
    do
        result = send_news(&feed, run);
    while (result == 0 && flag(arguments, "follow") && pause_following() && !stopping);
    buf_free(&feed.out);
    return result;
}

static enum bundle_content flag_content(const struct arguments *arguments)
{
    const char *name = flag(arguments, "content");

    if (!name || equal(name, "evidence"))
        return BUNDLE_EVIDENCE;
    if (!equal(name, "none") && !equal(name, "all"))
        misused(arguments, "--content takes none, evidence or all");
    return equal(name, "all") ? BUNDLE_ALL_CONTENT : BUNDLE_NO_CONTENT;
}

static int redirect(const char *path, bool append, struct fault *fault)
{
    if (!path || equal(path, "-"))
        return 0;
    AUTO_CLOSE int fd =
        open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | (append ? O_APPEND : O_TRUNC), 0600);
    return fd < 0 || dup2(fd, STDOUT_FILENO) < 0 ? fail_errno(fault, "cannot write %s", path) : 0;
}

static bool wants_feed(const struct arguments *arguments)
{
    const char *format = flag(arguments, "format");
    bool feed = format && equal(format, "ocsf");

    if (format && !feed && !equal(format, "bundle"))
        misused(arguments, "--format takes bundle or ocsf; `portero log` writes JSON and CSV");
    if (!feed && (flag(arguments, "follow") || flag(arguments, "cursor")))
        misused(arguments, "--follow and --cursor need --format ocsf");
    if (feed && (flag(arguments, "content") || flag(arguments, "checkpoint")))
        misused(arguments, "--content and --checkpoint are for bundles");
    if (arguments->operand && flag(arguments, "run"))
        misused(arguments, "name one run");
    return feed;
}

int command_export(int argc, char **argv)
{
    AUTO_BUF struct buf checkpoint = BUF(128 * KIB);
    AUTO_FREE char *run = NULL;
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv,
                    "run= format= content= checkpoint= follow cursor= output= store= *", help);
    bool feed = wants_feed(&arguments);
    enum bundle_content content = flag_content(&arguments);
    const char *name = arguments.operand ? arguments.operand : flag(&arguments, "run");
    const char *anchor = flag(&arguments, "checkpoint");

    AUTO_READER struct reader *reader = open_reader(&arguments, &fault);
    if (!reader || ((name || !feed) && !(run = runs_resolve(reader, name, &fault))) ||
        (anchor && read_note(anchor, &checkpoint, &fault) < 0) ||
        redirect(flag(&arguments, "output"), feed, &fault) < 0)
        return failed(&fault);
    anchor = anchor ? buf_text(&checkpoint) : NULL;
    int result = feed            ? export_feed(&arguments, reader, run, &fault)
                 : desk_in_use() ? desk_bundle(run, anchor, content, stdout, &fault)
                                 : bundle_write(reader, run, anchor, content, stdout, &fault);
    return result < 0 ? failed(&fault) : 0;
}
