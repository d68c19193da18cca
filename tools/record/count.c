/* Counting reads every record that matches. */
#include "tools/record/count.h"

#include <inttypes.h>
#include <search.h>

#include "broker/query/find.h"
#include "broker/query/owners.h"
#include "proto/json_values.h"
#include "tools/record/rows.h"

struct group {
    struct buf value;
    uint64_t count;
};

struct tally {
    struct reader *reader;
    const struct query *query;
    int field; /* -1 for the uid, which is no field of a record */
    bool every_kind, answers;
    struct owners owners;
    void *caused; /* a search tree of the attempts that were counted by a CAUSE */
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

static bool has_value(struct tally *tally, const Record *record)
{
    struct buf *value = &tally->probe.value;
    int64_t uid = tally->field < 0 ? owners_of(&tally->owners, tally->reader, record).uid : -1;

    buf_truncate(value, 0);
    if (tally->field >= 0)
        row_field(value, record, tally->field);
    else if (uid >= 0)
        buf_format(value, "%" PRId64, uid);
    return value->length;
}

static void add_to_group(struct tally *tally, uint64_t count)
{
    struct group **found = tsearch(&tally->probe, &tally->tree, compare_value);

    if (!found || tally->probe.value.failed)
        die("out of memory");
    if (*found == &tally->probe) {
        *found = *APPEND(tally->groups, tally->count) = xcalloc(1, sizeof(**found));
        **found = tally->probe;
        tally->probe.value = BUF(SIZE_MAX);
    }
    (*found)->count += count;
}

static bool count_record(void *context, const Record *record)
{
    struct tally *tally = context;
    bool repeat = record->kind == KIND(REPEAT);
    bool attempt = record->kind == KIND(ATTEMPT) && (!record->ref || tally->answers);
    /* Content also turns up where no attempt stands for it: in a turn, or a changed file. */
    bool sighting = tally->query->sha256.digits && record->kind != KIND(ATTEMPT) &&
                    !(record->kind == KIND(RESULT) && record->ref);

    if ((attempt || repeat || sighting || tally->every_kind) && has_value(tally, record))
        add_to_group(tally, repeat && !tally->every_kind ? record->count : 1);
    return true;
}

static int compare_seq(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* For an attempt that got the field only later. */
static bool count_cause(void *context, const Record *cause)
{
    struct tally *tally = context;

    if (!has_value(tally, cause) || tfind(&cause->ref, &tally->caused, compare_seq))
        return true;
    AUTO_MESSAGE Record *attempt = attempt_of(tally->reader, cause);
    if (!attempt || !query_admits(tally->query, attempt) || has_value(tally, attempt))
        return true;
    uint64_t *seq = xcalloc(1, sizeof(*seq));
    *seq = attempt->seq;
    if (!tsearch(seq, &tally->caused, compare_seq))
        die("out of memory");
    if (has_value(tally, cause))
        add_to_group(tally, 1);
    return true;
}

static int count_all(struct tally *tally, const char *field, struct fault *fault)
{
    const struct query *query = tally->query;
    struct query causes = {.run = query->run,
                           .kind = KIND(CAUSE),
                           .by_uid = query->by_uid,
                           .uid = query->uid,
                           .since_ns = query->since_ns,
                           .after = query->after};
    AUTO_FREE char *word = xformat(" %s ", field);

    if (reader_find(tally->reader, query, ALL_NEWS, count_record, tally, fault) < 0)
        return -1;
    if (tally->every_kind || query->source || query->sha256.digits ||
        !strstr(" source basis origin sha256 turn tool_call ", word))
        return 0;
    return reader_query(tally->reader, &causes, count_cause, tally, fault);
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

ssize_t count_by(struct reader *reader, struct query query, const char *field, enum format format,
                 struct fault *fault)
{
    AUTO_BUF struct buf out = BUF(SIZE_MAX);
    uint64_t limit = query.limit ? query.limit : UINT64_MAX;
    struct tally tally = {
        .reader = reader,
        .query = &query,
        .field = row_field_find(field),
        .every_kind = equal(field, "kind") || equal(field, "status") ||
                      starts_with(field, "sent_") || (query.kind && query.kind != KIND(ATTEMPT)),
        /* An answer is no second attempt, but it is where these are found. */
        .answers =
            equal(field, "outcome") || equal(field, "approver") || query.outcome || query.refused,
        .probe.value = BUF(SIZE_MAX),
    };

    query.limit = 0;
    int result = count_all(&tally, field, fault);
    if (tally.count)
        qsort(tally.groups, tally.count, sizeof(*tally.groups), compare_count);
    if (format != FORMAT_JSON)
        buf_format(&out, format == FORMAT_CSV ? "%s,count\r\n" : "    count  %s\n", field);
    for (size_t i = 0; result == 0 && emit(&out) && i < tally.count && i < limit; i++)
        show_group(&out, format, field, tally.groups[i]);
    owners_free(&tally.owners);
    tdestroy(tally.caused, free);
    tdestroy(tally.tree, group_free);
    buf_free(&tally.probe.value);
    free(tally.groups);
    return result < 0 ? -1 : (ssize_t)tally.count;
}

void count_check_field(const struct arguments *arguments, const char *field)
{
    if ((row_field_find(field) < 0 && !equal(field, "uid")) || equal(field, "count"))
        misused(arguments,
                "cannot count by \"%s\"; choose from run, agent, parent, uid, kind, tool, op, arg, "
                "target, "
                "outcome, rule, approver, via, exe, jail, source, basis, origin, sha256, "
                "sent_sha256, turn, tool_call, status",
                field);
    if (flag(arguments, "follow"))
        misused(arguments, "--count-by and --follow do not go together");
}
