/* portero verify */
#include "broker/query/verify.h"

#include <inttypes.h>
#include <sched.h>

#include "broker/query/bundle.h"
#include "broker/query/remote.h"
#include "tools/record/common.h"

static const char verify_help[] =
    "Usage: portero verify [--key KEY] [--checkpoint FILE] [BUNDLE | --store DIR]\n"
    "Checks every record, index and blob of the store, or a bundle from `portero export`\n"
    "(- for stdin). Exits with 1 on any mismatch.\n\n"
    "  --key KEY           what `portero key` printed, now or before a rotation; or a file with "
    "it\n"
    "  --checkpoint FILE   an earlier checkpoint, which the store must extend\n" STORE_HELP;

static void say_anchors(const char *what, const char *key, const char *key_given,
                        bool checkpoint_given)
{
    AUTO_BUF struct buf shown = BUF(KIB);

    text_escape(&shown, key, strlen(key));
    printf("Signed by %s%s\n", buf_text(&shown),
           !key_given              ? ""
           : equal(key, key_given) ? ", the given key"
                                   : ", to which the given key handed over");
    if (!key_given && !checkpoint_given)
        printf(
            "Not anchored: nothing outside the %s vouches for it, so it could have been replaced "
            "whole.\nGive --key, and --checkpoint with one that was kept elsewhere.\n",
            what);
    else if (!checkpoint_given)
        printf("Anchored by the key alone: its owner could have cut or rewritten the store.\n"
               "Give --checkpoint with one that was kept elsewhere.\n");
}

static void say_what_is_absent(const struct bundle_run *run, bool by_name)
{
    AUTO_BUF struct buf name = BUF(KIB);

    if (by_name) {
        buf_add_text(&name, " (run ");
        add_escaped(&name, wire_bytes(run->id));
        buf_add_text(&name, ")");
    }
    if (!run->started)
        printf("Incomplete%s: the run's first records are absent, after a recorded prune.\n",
               buf_text(&name));
    if (!run->ended)
        printf("Incomplete%s: it has no end. The run was live or killed, or its last records were "
               "left out.\n",
               buf_text(&name));
}

static int verify_bundle(const char *path, const char *key, const char *checkpoint,
                         struct fault *fault)
{
    FILE *in = equal(path, "-") ? stdin : fopen(path, "re");
    AUTO_BUF struct buf run = BUF(KIB);
    AUTO_BUNDLE_REPORT struct bundle_report report = {0};

    if (!in)
        return fail_errno(fault, "cannot read %s", path);
    int result = bundle_verify(in, key, checkpoint, &report, fault);
    if (ferror(in))
        result = fail(fault, "cannot read %s as a bundle; for a folder, use --store", path);
    fclose(in);
    if (result < 0)
        return -1;
    if (report.run_count == 1) {
        buf_add_text(&run, "run ");
        add_escaped(&run, wire_bytes(report.runs[0].id));
    } else {
        buf_format(&run, "%zu runs", report.run_count);
    }
    printf("OK: %" PRIu64 " records and %" PRIu64 " blobs of %s, in a tree of %" PRIu64 "\n",
           report.records, report.blobs, buf_text(&run), report.checkpoint.size);
    for (size_t i = 0; i < report.run_count; i++)
        say_what_is_absent(&report.runs[i], report.run_count > 1);
    say_anchors("bundle", report.key, key, checkpoint);
    if (checkpoint)
        puts("Anchored: its tree is that of the given checkpoint.");
    return 0;
}

static int verify_store(const struct arguments *arguments, const char *key, const char *checkpoint,
                        struct fault *fault)
{
    struct verification found = {.key = key, .checkpoint = checkpoint, .threads = 1};
    const struct store_status *status = &found.status;
    AUTO_READER struct reader *reader = open_reader(arguments, fault);
    cpu_set_t cores;

    if (sched_getaffinity(0, sizeof(cores), &cores) == 0)
        found.threads = (unsigned)CPU_COUNT(&cores);
    if (!reader || (remote_in_use() ? remote_verify(&found, fault) < 0
                                    : store_verify(reader, &found, fault) < 0 ||
                                          store_check_own_key(reader, &found, fault) < 0))
        return -1;
    printf("OK: %" PRIu64 " records, their indexes and %" PRIu64 " blobs match the checkpoint\n",
           status->size - status->erased, found.blobs);
    if (status->erased)
        printf("Records 1 to %" PRIu64 " were pruned, as recorded; their hashes remain.\n",
               status->erased);
    if (found.stripped)
        printf("Warning: content that record %" PRIu64 " names is gone, and no prune says so.\n",
               found.stripped);
    if (found.spare_key)
        puts("Warning: a rotation has not ended, so an old private key may be left. Run `portero "
             "key rotate` again.");
    say_anchors("store", status->key, key, checkpoint);
    if (checkpoint)
        printf("Anchored: its first %" PRIu64 " records are those of the given checkpoint.\n",
               found.anchored);
    return 0;
}

int command_verify(int argc, char **argv)
{
    AUTO_BUF struct buf key_text = BUF(128 * KIB), checkpoint_text = BUF(128 * KIB);
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "key= checkpoint= store= *", verify_help);
    const char *key = flag(&arguments, "key"), *checkpoint = flag(&arguments, "checkpoint");
    if (arguments.operand && flag(&arguments, "store"))
        misused(&arguments, "give a bundle or --store, not both");
    if (read_anchors(&arguments, &key_text, &checkpoint_text, &fault) < 0)
        return failed(&fault);
    key = key ? buf_text(&key_text) : NULL;
    checkpoint = checkpoint ? buf_text(&checkpoint_text) : NULL;

    const char *store = flag(&arguments, "store");
    const char *bundle = names_bundle(store) ? store : arguments.operand;
    if ((bundle ? verify_bundle(bundle, key, checkpoint, &fault)
                : verify_store(&arguments, key, checkpoint, &fault)) == 0)
        return 0;
    complain("NOT VERIFIED: %s", fault.text);
    return 1;
}
