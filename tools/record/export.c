/* portero export: a run as a bundle, or the whole store as a feed for a log platform. */
#include <fcntl.h>
#include <inttypes.h>

#include "broker/query/bundle.h"
#include "broker/query/remote.h"
#include "tools/record/feed.h"
#include "tools/record/reads.h"

static const char help[] =
    "Usage: portero export [RUN] [--content none|evidence|all] [--checkpoint FILE] [OPTION...]\n"
    "       portero export --format ocsf [--follow] [--cursor FILE] [OPTION...]\n"
    "Writes a run, by default the last, as a bundle that `portero verify` checks offline; or\n"
    "records and checkpoints as OCSF events, one a line.\n\n"
    "  --content WHICH     evidence (the default): the sources of triggers, and what people were\n"
    "                      asked; all: all that the store has kept; none: records alone\n"
    "  --checkpoint FILE   prove the records against this checkpoint, not the latest\n"
    "  --follow            go on as records come\n"
    "  --cursor FILE       resume after the record named there, and keep it up to date\n"
    "  --output FILE       write there; events are appended\n" STORE_HELP;

static enum bundle_content flag_content(const struct arguments *arguments)
{
    const char *name = flag(arguments, "content");

    if (!name || equal(name, "evidence"))
        return BUNDLE_EVIDENCE;
    if (!equal(name, "none") && !equal(name, "all"))
        misused(arguments, "--content takes none, evidence or all");
    return equal(name, "all") ? BUNDLE_ALL_CONTENT : BUNDLE_NO_CONTENT;
}

static int write_bundle(struct reader *reader, const char *run, const char *checkpoint,
                        enum bundle_content content, FILE *out, struct fault *fault)
{
    return remote_in_use() ? remote_bundle(run, checkpoint, content, out, fault)
                           : bundle_write(reader, run, checkpoint, content, out, fault);
}

static int save_bundle(struct reader *reader, const char *run, const char *checkpoint,
                       enum bundle_content content, const char *path, struct fault *fault)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0600);
    FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

    if (!out) {
        close_fd(&fd);
        return fail_errno(fault, "cannot write %s", path);
    }
    int result = write_bundle(reader, run, checkpoint, content, out, fault);
    if (result < 0 && ferror(out))
        fault_set(fault, fault->code, "cannot write %s", path);
    /* A pipe or a terminal has nothing to sync. */
    if (result == 0 && (fflush(out) != 0 || (fdatasync(fd) < 0 && errno != EINVAL)))
        result = fail_errno(fault, "cannot write %s", path);
    if (fclose(out) != 0 && result == 0)
        result = fail_errno(fault, "cannot write %s", path);
    return result;
}

/* "all" must not pass for everything that the run read. */
static int name_what_is_not_kept(struct reader *reader, const char *run, struct fault *fault)
{
    uint64_t count;

    if (reads_count_unkept(reader, run, &count, fault) < 0)
        return -1;
    if (count)
        complain("the bundle has no content for %" PRIu64 " of the run's reads: the store keeps a "
                 "snapshot only of a source that a trigger names",
                 count);
    return 0;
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
        (anchor && read_note(anchor, &checkpoint, &fault) < 0))
        return failed(&fault);
    if (feed)
        return feed_export(&arguments, take_pointer(&reader), run, &fault) < 0 ? failed(&fault) : 0;

    const char *path = flag_output(&arguments);
    anchor = anchor ? buf_text(&checkpoint) : NULL;
    if ((path ? save_bundle(reader, run, anchor, content, path, &fault)
              : write_bundle(reader, run, anchor, content, stdout, &fault)) < 0 ||
        (content == BUNDLE_ALL_CONTENT && name_what_is_not_kept(reader, run, &fault) < 0))
        return ferror(stdout) ? 1 : failed(&fault); /* that is reported at exit */
    return 0;
}
