/* portero prune */
#include "broker/query/prune.h"

#include <ctype.h>
#include <inttypes.h>

#include "broker/query/filter.h"
#include "broker/query/live.h"
#include "proto/format.h"
#include "tools/record/common.h"
#include "tools/sets.h"
#include "tools/system.h"
#include "tools/upkeep/retention.h"

static const char help[] =
    "Usage: portero prune [--older-than AGE] [--max-size SIZE] [OPTION...]\n"
    "Erases the oldest records and their content, and records that it did. Their hashes stay, so\n"
    "the store and every earlier checkpoint still verify. An age also drops what was kept to undo\n"
    "older runs; a stage that waits stays.\n\n"
    "  --older-than AGE    such as 30d, 12h or 90min; stops at the first record of a live run\n"
    "  --before TIME       the same, by date\n"
    "  --max-size SIZE     such as 500M or 2G: erase until no more is in use\n"
    "  --retention         take both from ~/" SETTINGS_FILE ", as is done after runs\n"
    "  --content-only      erase snapshots, conversations and bodies, and keep the records\n"
    "  --dry-run           only say what would go\n"
    "  --system            prune the system broker's store, as root\n";

static uint64_t parse_size(const struct arguments *arguments, const char *text)
{
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789");
    AUTO_FREE char *count = xstrndup(text, digits);
    const char *rest = text + digits;
    const char *unit = *rest ? strchr(units, toupper((uint8_t)*rest)) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;
    uint64_t size;

    rest += unit != NULL;
    if (!text_to_number(count, INT64_MAX >> shift, &size) ||
        (*rest && strcasecmp(rest, "B") != 0 && !(unit && strcasecmp(rest, "iB") == 0)))
        misused(arguments, "\"%s\" is not a size; write it as 500M or 2G", text);
    if (!text[digits])
        misused(arguments, "--max-size %s has no unit; write %sM, %sG or, for bytes, %sB", text,
                text, text, text);
    return size ? size << shift : 1;
}

/* Nothing brings back what is erased, so "6m" is not left to mean minutes. */
static int64_t parse_limit(const struct arguments *arguments, const char *text)
{
    int digits = (int)strspn(text, "0123456789");
    int64_t nanoseconds = 0;
    struct fault fault;

    if (digits && strcasecmp(text + digits, "m") == 0)
        misused(arguments, "%s could be minutes or months; write %.*smin, or days, as in 180d",
                text, digits, text);
    if (time_parse(text, &nanoseconds, &fault) < 0)
        misused(arguments, "%s", fault.text);
    return nanoseconds;
}

static void report(const struct pruning *pruning)
{
    double before = (double)pruning->bytes_before / MIB, after = (double)pruning->bytes_after / MIB;

    if (!pruning->records && !pruning->blobs)
        printf("Nothing to prune; %.1f MiB in use.\n", before);
    else
        printf("%s %" PRIu64 " records and %" PRIu64 " blobs: from %.1f to %.1f MiB in use.\n",
               pruning->dry_run ? "Would erase" : "Erased", pruning->records, pruning->blobs,
               before, after);
    if (pruning->seq)
        printf("Record %" PRIu64 " says so.\n", pruning->seq);
    if (pruning->max_bytes && pruning->bytes_after > pruning->max_bytes)
        puts(pruning->content_only
                 ? "That is still more than asked: the records stay."
                 : "That is still more than asked: each erased record leaves its hash.");
}

static int prune_sets(const struct pruning *pruning, struct fault *fault)
{
    struct expiry expiry = {.before_ns = pruning->before_ns, .dry_run = pruning->dry_run};
    AUTO_CLOSE int changes = sets_open();

    if (sets_expire(changes, &expiry, fault) < 0)
        return -1;
    if (expiry.sets)
        printf("%s what was kept to undo %" PRIu64 " run%s: %.1f MiB.\n",
               expiry.dry_run ? "Would drop" : "Dropped", expiry.sets, expiry.sets == 1 ? "" : "s",
               (double)expiry.bytes / MIB);
    return 0;
}

static bool note_found(void *found, const Record *record)
{
    *(bool *)found = !record->prune;
    return record->prune != NULL;
}

/* Only a prefix can go, so one record may keep older ones. */
static int explain_stop(const char *path, const struct pruning *pruning, struct fault *fault)
{
    AUTO_READER struct reader *reader = reader_open(path, false, fault);
    struct query older = {.after = pruning->through, .until_ns = pruning->before_ns};
    AUTO_BUF struct buf date = BUF(KIB), run = BUF(KIB);
    AUTO_LIST struct list live = {0};
    bool keeps_older = false;

    if (!reader || reader_query(reader, &older, note_found, &keeps_older, fault) < 0)
        return -1;
    AUTO_MESSAGE Record *first = reader_get(reader, pruning->through + 1, fault);
    if (!first)
        return fault->code == ENOENT ? 0 : -1;
    operator_live_runs(path, &live);
    text_time(&date, first->time_ns);
    add_escaped(&run, wire_bytes(first->run));
    if (keeps_older && list_has(&live, first->run))
        printf("It stops at record %" PRIu64
               ", of the live run %s; prune again when that has ended.\n",
               first->seq, buf_text(&run));
    else if (keeps_older)
        printf("It stops at record %" PRIu64
               ", dated %s, as records go in order. Older ones follow it, "
               "so a clock was wrong; a later --before, or --max-size, gets past it.\n",
               first->seq, buf_text(&date));
    else if (first->time_ns > clock_wall_ns())
        printf("Record %" PRIu64
               " is dated in the future, %s; it goes once a record after it is old enough.\n",
               first->seq, buf_text(&date));
    return 0;
}

static int take_retention(struct pruning *pruning, struct fault *fault)
{
    struct retention retention;

    if (system_in_state_folder())
        return fail(fault, "the system broker applies the `retention` of its own settings each "
                           "hour, and at once on `systemctl reload portero-daemon`");
    if (retention_load(&retention, fault) < 0)
        return -1;
    pruning->max_bytes = retention.max_mib * MIB;
    int64_t before = clock_wall_ns() - (int64_t)retention.days * 86400 * 1000000000;
    pruning->before_ns = retention.days && before > 0 ? before : 0;
    return 0;
}

int command_prune(int argc, char **argv)
{
    struct arguments arguments;
    struct store_status status;
    struct fault fault;

    arguments_parse(&arguments, argc, argv,
                    "older-than= before= max-size= retention content-only dry-run", help);
    const char *age = flag(&arguments, "older-than"), *before = flag(&arguments, "before");
    const char *size = flag(&arguments, "max-size");
    struct pruning pruning = {.max_bytes = size ? parse_size(&arguments, size) : 0,
                              .content_only = flag(&arguments, "content-only"),
                              .dry_run = flag(&arguments, "dry-run")};
    if (flag(&arguments, "retention")) {
        if (age || before || size)
            misused(&arguments, "--retention takes the age and the size from the settings");
        if (take_retention(&pruning, &fault) < 0)
            return failed(&fault);
    } else if (age ? before != NULL : !before && !size)
        misused(&arguments,
                "say what to erase: --older-than AGE or --before TIME, or --max-size SIZE");
    if (age || before)
        pruning.before_ns = parse_limit(&arguments, age ? age : before);

    AUTO_READER struct reader *reader = open_reader(&arguments, &fault);
    if (!reader || reader_status(reader, &status, &fault) < 0)
        return failed(&fault);
    AUTO_FREE char *path = xstrdup(reader_path(reader));
    reader_close(&reader);
    if (status.size) {
        struct store *store = store_open(path, &fault);
        int result = store ? store_prune(store, &pruning, &fault) : -1;
        store_close(store);
        if (result < 0)
            return failed(&fault);
    }
    report(&pruning);
    if (prune_sets(&pruning, &fault) < 0)
        return failed(&fault);
    return status.size && pruning.before_ns && explain_stop(path, &pruning, &fault) < 0
               ? failed(&fault)
               : 0;
}
