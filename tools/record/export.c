/* portero export: runs as a bundle, or the whole store as a feed for a log platform. */
#include <inttypes.h>

#include "broker/query/bundle.h"
#include "tools/record/feed.h"
#include "tools/record/filters.h"
#include "tools/record/reads.h"
#include "tools/record/saving.h"

static const char help[] =
    "Usage: portero export [RUN...] [FILTER...] [--content WHICH] [OPTION...]\n"
    "       portero export --format ocsf|otlp [--follow] [--cursor FILE] [--to URL] [OPTION...]\n"
    "Writes runs, by default the last, as a bundle that `portero verify` checks offline; or\n"
    "records and checkpoints as OCSF events, one a line, or as OTLP logs in "
    "JSON.\n\n" RUN_FILTER_HELP
    "  --content WHICH     evidence (the default): triggers' passages, sources and tool calls,\n"
    "                      and the requests that people were asked about; dialogue: also all\n"
    "                      that the user and the model said, and every tool call; all: all that\n"
    "                      the store has kept; none: records alone\n"
    "  --checkpoint FILE   prove the records against this checkpoint, not the latest\n"
    "  --follow            go on as records come\n"
    "  --cursor FILE       resume after the record named there, and keep it up to date\n"
    "  --to URL            POST the events there in batches; the cursor moves after each 2xx\n"
    "  --secret NAME       log in there with this stored secret\n"
    "  --cacert FILE       also trust these certificates\n"
    "  --heartbeat SECONDS repeat the checkpoint when nothing else was sent for so long;\n"
    "                      with --to, 300 by default\n"
    "  --output FILE       write there; events are appended\n" STORE_HELP;

static enum bundle_content flag_content(const struct arguments *arguments)
{
    const char *name = flag(arguments, "content");

    if (!name || equal(name, "evidence"))
        return BUNDLE_EVIDENCE;
    if (equal(name, "dialogue"))
        return BUNDLE_DIALOGUE;
    if (!equal(name, "none") && !equal(name, "all"))
        misused(arguments, "--content takes none, evidence, dialogue or all");
    return equal(name, "all") ? BUNDLE_ALL_CONTENT : BUNDLE_NO_CONTENT;
}

struct order {
    struct reader *reader;
    const struct list *runs;
    const char *checkpoint;
    enum bundle_content content;
};

static int write_bundle(void *context, FILE *out, struct fault *fault)
{
    const struct order *order = context;
    return bundle_write(order->reader, order->runs, order->checkpoint, order->content, out, fault);
}

/* "all" must not pass for everything that the run read. */
static int name_what_is_not_kept(struct reader *reader, const struct list *runs,
                                 struct fault *fault)
{
    uint64_t count = 0, more;

    for (size_t i = 0; i < runs->count; i++, count += more)
        if (reads_count_unkept(reader, runs->items[i], &more, fault) < 0)
            return -1;
    if (count)
        complain("the bundle has no content for %" PRIu64 " of the run's reads: the store keeps a "
                 "snapshot only of a source that a trigger names",
                 count);
    return 0;
}

/* NULL for a bundle. */
static const struct event_format *flag_feed_format(const struct arguments *arguments)
{
    const char *name = flag(arguments, "format");

    if (!name || equal(name, "bundle"))
        return NULL;
    if (!equal(name, "ocsf") && !equal(name, "otlp"))
        misused(arguments,
                "--format takes bundle, ocsf or otlp; `portero log` writes JSON and CSV");
    return equal(name, "ocsf") ? &ocsf_format : &otlp_format;
}

static void check_flags(const struct arguments *arguments, bool feed)
{
    AUTO_QUERY struct query query = {0};
    bool posts = flag(arguments, "to");

    if (!feed && (flag(arguments, "follow") || flag(arguments, "cursor") || posts))
        misused(arguments, "--follow, --cursor and --to need --format ocsf or otlp");
    if (feed && (flag(arguments, "content") || flag(arguments, "checkpoint")))
        misused(arguments, "--content and --checkpoint are for bundles");
    if (posts && flag(arguments, "output"))
        misused(arguments, "give --to or --output, not both");
    if (!posts && (flag(arguments, "secret") || flag(arguments, "cacert")))
        misused(arguments, "--secret and --cacert need --to");
    if (flag(arguments, "heartbeat") && !flag(arguments, "follow"))
        misused(arguments, "--heartbeat needs --follow");
    if ((filters_parse(arguments, &query) || arguments->operand_count + !!query.run > 1) && feed)
        misused(arguments, "a feed is of the whole store or of one run, and takes no filter");
}

/* Takes the reader. */
static int export_feed(const struct arguments *arguments, const struct event_format *format,
                       struct reader *reader, struct fault *fault)
{
    const char *name = arguments->operand ? arguments->operand : flag(arguments, "run");
    AUTO_FREE char *run = name ? runs_resolve(reader, name, fault) : NULL;

    if (!name || run)
        return feed_export(arguments, format, reader, run, fault);
    reader_close(&reader);
    return -1;
}

static int export_bundle(const struct arguments *arguments, struct reader *reader,
                         enum bundle_content content, struct fault *fault)
{
    const char *anchor = flag(arguments, "checkpoint");
    AUTO_BUF struct buf checkpoint = BUF(128 * KIB);
    AUTO_LIST struct list runs = {0};

    if (reader_is_bundle(reader))
        return fail(fault, "%s is a bundle already; another is made from the store",
                    reader_path(reader));
    if (filters_choose_runs(arguments, reader, BUNDLE_MAX_RUNS, &runs, fault) < 0 ||
        (anchor && read_note(anchor, &checkpoint, fault) < 0))
        return -1;
    struct order order = {reader, &runs, anchor ? buf_text(&checkpoint) : NULL, content};
    if (save_output(arguments, write_bundle, &order, fault) < 0)
        return -1;
    return content == BUNDLE_ALL_CONTENT ? name_what_is_not_kept(reader, &runs, fault) : 0;
}

int command_export(int argc, char **argv)
{
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv,
                    FILTER_FLAGS " format= content= checkpoint= follow cursor= output= store= "
                                 "to= secret= cacert= heartbeat= **",
                    help);
    const struct event_format *feed = flag_feed_format(&arguments);
    check_flags(&arguments, feed);
    enum bundle_content content = flag_content(&arguments);

    AUTO_READER struct reader *reader = open_reader(&arguments, &fault);
    if (!reader)
        return failed(&fault);
    if (feed)
        return export_feed(&arguments, feed, take_pointer(&reader), &fault) < 0 ? failed(&fault)
                                                                                : 0;
    if (export_bundle(&arguments, reader, content, &fault) < 0)
        return ferror(stdout) ? 1 : failed(&fault); /* that is reported at exit */
    return 0;
}
