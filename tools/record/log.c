/* portero log: lists, follows or counts the records that match a filter. */
#include <inttypes.h>
#include <search.h>

#include "broker/query/filter.h"
#include "proto/json_values.h"
#include "tools/record/follow.h"
#include "tools/record/hints.h"
#include "tools/record/rows.h"

static const char help[] =
    "Usage: portero log [FILTER...] [OPTION...]\n"
    "Prints the records that match every filter, oldest first.\n\n"
    "  --run ID|last       one run; the start of an id will do\n"
    "  --agent NAME        --tool NAME   --via broker|proxy|witness\n"
    "  --kind KIND         attempt, start, end, result, repeat, gap, revoke, prune, allow or exec\n"
    "  --outcome OUTCOME   such as allowed, out_of_scope, forbidden or pending\n"
    "  --refused           every outcome that refuses\n"
    "  --source NAME       attempts traced to this source\n"
    "  --arg TEXT          the argument contains TEXT\n"
    "  --since T, --until T   an age (15m, 2h, 7d), a date, or an RFC 3339 time; both inclusive\n"
    "  --after SEQ         later records;  --ref SEQ  those that follow up SEQ\n\n"
    "  --limit N           the first N;  --tail N  the last N\n"
    "  --count-by FIELD    count attempts, repeats included, by tool, outcome, agent, source...\n"
    "  --follow            go on printing records as they come\n"
    "  --json, --csv       JSON Lines or CSV in place of a table; also --format "
    "table|json|csv\n" STORE_HELP;

static const char *const filters[] = {"run",     "agent",  "tool",  "via",   "kind",
                                      "outcome", "since",  "until", "after", "ref",
                                      "refused", "source", "arg"};

struct listing {
    struct reader *reader;
    struct query query; /* `after` moves on with each record */
    enum format format;
    struct buf out;
    uint64_t shown;
    bool hinted;
};

static void hint_once(struct listing *listing, const struct query *query, bool found)
{
    if (!listing->hinted && fflush(stdout) == 0)
        hints_give(listing->reader, query, found);
    listing->hinted = true;
}

static bool show(void *context, const Record *record)
{
    struct listing *listing = context;

    listing->shown++;
    listing->query.after = record->seq;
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
    int result = reader_query(reader, &backwards, note_seq, &first, fault);
    query->after = first - 1;
    return result;
}

static int list_news(struct follower *follower, void *context, struct fault *fault)
{
    struct listing *listing = context;
    struct query query = listing->query;
    uint64_t limit = query.limit, size = follower->status.size;

    listing->reader = follower->reader;
    query.before = size + 1;
    query.limit = limit ? limit - listing->shown : 0;
    if (size > query.after && reader_query(listing->reader, &query, show, listing, fault) < 0)
        return -1;
    hint_once(listing, &query, listing->shown);
    if (size > query.after)
        listing->query.after = size;
    return fflush(stdout) == 0 && !ferror(stdout) && !(limit && listing->shown == limit);
}

/* Takes the reader. */
static int list(struct listing *listing, struct reader *reader, const struct arguments *arguments,
                struct fault *fault)
{
    struct follower follower = {.arguments = arguments, .reader = reader};

    row_heading(&listing->out, listing->format);
    emit(&listing->out);
    return follow(&follower, STDOUT_FILENO, list_news, listing, fault);
}

struct group {
    struct buf value;
    uint64_t count;
};

struct tally {
    int field;
    bool every_kind, answers;
    struct group probe;
    void *tree;
    struct group **groups;
    size_t count;
};

static int compare_value(const void *left, const void *right)
{
    const struct buf *a = &((const struct group *)left)->value;
    const struct buf *b = &((const struct group *)right)->value;
    int order = memcmp(buf_text(a), buf_text(b), a->length < b->length ? a->length : b->length);

    return order ? order : (a->length > b->length) - (a->length < b->length);
}

static int compare_count(const void *left, const void *right)
{
    const struct group *a = *(struct group *const *)left, *b = *(struct group *const *)right;
    return a->count != b->count ? (a->count < b->count ? 1 : -1) : compare_value(a, b);
}

static bool count_record(void *context, const Record *record)
{
    struct tally *tally = context;
    bool repeat = record->kind == KIND(REPEAT);
    bool attempt = record->kind == KIND(ATTEMPT) && (!record->ref || tally->answers);

    buf_truncate(&tally->probe.value, 0);
    row_field(&tally->probe.value, record, tally->field);
    if (!(attempt || repeat || tally->every_kind) || !tally->probe.value.length)
        return true;

    struct group **found = tsearch(&tally->probe, &tally->tree, compare_value);
    if (!found || tally->probe.value.failed)
        die("out of memory");
    if (*found == &tally->probe) {
        *found = *APPEND(tally->groups, tally->count) = xcalloc(1, sizeof(**found));
        **found = tally->probe;
        tally->probe.value = BUF(SIZE_MAX);
    }
    (*found)->count += repeat && !tally->every_kind ? record->count : 1;
    return true;
}

static void group_free(void *group)
{
    buf_free(&((struct group *)group)->value);
    free(group);
}

static void show_group(struct buf *out, enum format format, const char *field,
                       const struct group *group)
{
    if (format == FORMAT_JSON) {
        json_begin_object(out, NULL);
        json_add_bytes(out, field, group->value.data, group->value.length);
        json_add_uint(out, "count", group->count);
        json_end_object(out);
        buf_add_byte(out, '\n');
    } else if (format == FORMAT_CSV) {
        csv_field(out, bytes_of(&group->value), false);
        buf_format(out, "%" PRIu64 "\r\n", group->count);
    } else {
        buf_format(out, "%9" PRIu64 "  ", group->count);
        add_escaped(out, bytes_of(&group->value));
        buf_add_byte(out, '\n');
    }
}

static int count_by(struct listing *listing, struct query query, const char *field,
                    struct fault *fault)
{
    uint64_t limit = query.limit ? query.limit : UINT64_MAX;
    struct tally tally = {
        .field = row_field_find(field),
        .every_kind = equal(field, "kind") || equal(field, "status") ||
                      (query.kind && query.kind != KIND(ATTEMPT)),
        /* An answer is no second attempt, but it is where these are found. */
        .answers =
            equal(field, "outcome") || equal(field, "approver") || query.outcome || query.refused,
        .probe.value = BUF(SIZE_MAX),
    };

    query.limit = 0;
    int result = reader_query(listing->reader, &query, count_record, &tally, fault);
    if (tally.count)
        qsort(tally.groups, tally.count, sizeof(*tally.groups), compare_count);
    if (listing->format != FORMAT_JSON)
        buf_format(&listing->out,
                   listing->format == FORMAT_CSV ? "%s,count\r\n" : "    count  %s\n", field);
    for (size_t i = 0; result == 0 && emit(&listing->out) && i < tally.count && i < limit; i++)
        show_group(&listing->out, listing->format, field, tally.groups[i]);
    if (result == 0)
        hint_once(listing, &query, tally.count);
    tdestroy(tally.tree, group_free);
    buf_free(&tally.probe.value);
    free(tally.groups);
    return result;
}

static void check_field(const struct arguments *arguments, const char *field)
{
    if (row_field_find(field) < 0 || equal(field, "count"))
        misused(arguments,
                "cannot count by \"%s\"; choose from run, agent, kind, tool, arg, target, outcome, "
                "rule, approver, via, exe, jail, source, basis, status",
                field);
    if (flag(arguments, "follow"))
        misused(arguments, "--count-by and --follow do not go together");
}

int command_log(int argc, char **argv)
{
    struct arguments arguments;
    struct query query = {0};
    struct fault fault;

    arguments_parse(&arguments, argc, argv,
                    "run= agent= tool= via= kind= outcome= since= until= after= ref= refused "
                    "source= arg= limit= tail= count-by= follow json csv format= store=",
                    help);
    for (size_t i = 0; i < COUNT(filters); i++) {
        const char *value = flag(&arguments, filters[i]);
        if (value && query_set(&query, filters[i], value, &fault) < 0)
            misused(&arguments, "%s", fault.text);
    }
    query.limit = flag_number(&arguments, "limit");
    uint64_t tail = flag_number(&arguments, "tail");
    const char *field = flag(&arguments, "count-by");
    struct listing listing = {.format = flag_format(&arguments), .out = BUF(SIZE_MAX)};
    if (field)
        check_field(&arguments, field);

    AUTO_READER struct reader *reader = listing.reader = open_reader(&arguments, &fault);
    AUTO_FREE char *run = reader && query.run ? runs_resolve(reader, query.run, &fault) : NULL;
    if (!reader || (query.run && !(query.run = run)) ||
        (tail && skip_to_tail(reader, &query, tail, &fault) < 0))
        return failed(&fault);
    listing.query = query;
    int result = field ? count_by(&listing, query, field, &fault)
                       : list(&listing, take_pointer(&reader), &arguments, &fault);
    buf_free(&listing.out);
    return result < 0 ? failed(&fault) : 0;
}
