/* portero log: lists, follows or counts the records that match a filter. */
#include "broker/query/find.h"
#include "tools/record/count.h"
#include "tools/record/filters.h"
#include "tools/record/follow.h"
#include "tools/record/hints.h"
#include "tools/record/rows.h"

static const char help[] =
    "Usage: portero log [FILTER...] [OPTION...] [BUNDLE]\n"
    "Prints the records that match every filter, oldest first.\n\n"
    "  --run ID|last       one run; the start of an id will do\n"
    "  --agent NAME        --tool NAME   --via broker|proxy|witness\n"
    "  --uid N             runs that this user started; a name will do\n"
    "  --kind KIND         attempt, result, turn, cause, changes, start, end, gap, prune...\n"
    "  --outcome OUTCOME   such as allowed, out_of_scope, forbidden or pending\n"
    "  --refused           every outcome that refuses\n"
    "  --target PATH       what was reached, however it was spelt: a file, a folder and all in\n"
    "                      it, a URL and all below it, a host, or a mail address\n"
    "  --sha256 HASH       content that was read, sent, changed or blamed; 8 digits will do\n"
    "  --source NAME       attempts traced to this source\n"
    "  --arg TEXT          the argument contains TEXT\n"
    "  --since T, --until T   an age (15m, 2h, 7d), a date, or an RFC 3339 time; both inclusive\n"
    "  --after SEQ         later records;  --ref SEQ  those that follow up SEQ\n\n"
    "  --limit N           the first N;  --tail N  the last N\n"
    "  --count-by FIELD    count attempts, repeats included, by tool, outcome, run, uid, "
    "source...\n"
    "  --follow            go on printing records as they come\n"
    "  --json, --csv       JSON Lines or CSV in place of a table; also --format "
    "table|json|csv\n" STORE_HELP;

struct listing {
    const struct arguments *arguments;
    struct reader *reader;
    struct query query;
    enum format format;
    struct buf out;
    uint64_t seen, shown;
    bool hinted;
};

static void hint_once(struct listing *listing, bool found)
{
    if (!listing->hinted && fflush(stdout) == 0)
        hints_give(listing->reader, &listing->query, flag(listing->arguments, "target"), found);
    listing->hinted = true;
}

static bool show(void *context, const Record *record)
{
    struct listing *listing = context;

    listing->shown++;
    row_add(&listing->out, record, listing->format, listing->reader);
    return emit(&listing->out);
}

static bool note_seq(void *context, const Record *record)
{
    *(uint64_t *)context = record->seq;
    return true;
}

static int skip_to_tail(struct reader *reader, struct query *query, uint64_t count,
                        struct fault *fault)
{
    struct query backwards = *query;
    uint64_t first = query->after + 1;

    backwards.newest_first = true;
    backwards.limit = count;
    int result = reader_find(reader, &backwards, ALL_NEWS, note_seq, &first, fault);
    query->after = first - 1;
    return result;
}

static int list_news(struct follower *follower, void *context, struct fault *fault)
{
    struct listing *listing = context;
    struct query query = listing->query;
    uint64_t limit = query.limit, size = follower->status.size;

    listing->reader = follower->reader;
    query.limit = limit ? limit - listing->shown : 0;
    if (size > listing->seen &&
        reader_find(listing->reader, &query, (struct news){listing->seen, size}, show, listing,
                    fault) < 0)
        return -1;
    hint_once(listing, listing->shown);
    listing->seen = size > listing->seen ? size : listing->seen;
    return fflush(stdout) == 0 && !ferror(stdout) && !(limit && listing->shown == limit);
}

/* Takes the reader. */
static int list(struct listing *listing, struct reader *reader, struct fault *fault)
{
    struct follower follower = {.arguments = listing->arguments, .reader = reader};

    row_heading(&listing->out, listing->format);
    emit(&listing->out);
    return follow(&follower, STDOUT_FILENO, list_news, listing, fault);
}

/* A word that names no file is more likely a filter without its flag. */
static void operand_as_store(struct arguments *arguments)
{
    const char *path = arguments->operand;

    if (path && (flag(arguments, "store") || (!equal(path, "-") && access(path, F_OK) < 0)))
        misused(arguments, "unexpected argument \"%s\"", path);
    for (size_t i = 0; path && i < arguments->count; i++)
        if (equal(arguments->flags[i].name, "store"))
            arguments->flags[i].value = path;
}

int command_log(int argc, char **argv)
{
    AUTO_QUERY struct query query = {0};
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv,
                    FILTER_FLAGS " limit= tail= count-by= follow json csv format= store= *", help);
    operand_as_store(&arguments);
    filters_parse(&arguments, &query);
    query.limit = flag_number(&arguments, "limit");
    uint64_t tail = flag_number(&arguments, "tail");
    const char *field = flag(&arguments, "count-by");
    struct listing listing = {
        .arguments = &arguments, .format = flag_format(&arguments), .out = BUF(SIZE_MAX)};
    if (field)
        count_check_field(&arguments, field);

    AUTO_READER struct reader *reader = listing.reader = open_reader(&arguments, &fault);
    AUTO_FREE char *run = reader && query.run ? runs_resolve(reader, query.run, &fault) : NULL;
    if (!reader || (query.run && !(query.run = run)) ||
        (tail && skip_to_tail(reader, &query, tail, &fault) < 0))
        return failed(&fault);
    listing.query = query;
    ssize_t result = field ? count_by(reader, query, field, listing.format, &fault)
                           : list(&listing, take_pointer(&reader), &fault);
    if (field && result >= 0)
        hint_once(&listing, result);
    buf_free(&listing.out);
    return result < 0 ? failed(&fault) : 0;
}
