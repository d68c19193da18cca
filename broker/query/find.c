/* An attempt comes before the record that it is found by, so matches are gathered and sorted. */
#include "broker/query/find.h"

#include <search.h>

#include "broker/query/cause.h"
#include "broker/query/search.h"

enum {
    /* How far beyond a limit or a bound a follow-up is still looked for. */
    MAX_LAG = 65536
};

struct finding {
    struct reader *reader;
    struct query rest; /* what the record that is shown must match itself */
    void *tree;        /* of copies, in the order in which they are shown */
    uint64_t count;
    uint64_t edge; /* the seq that is shown last, of the first `limit` that were found */

    record_visitor *visit;
    void *context;
    uint64_t left;
};

Record *attempt_of(struct reader *reader, const Record *follow_up)
{
    AUTO_MESSAGE Record *attempt =
        follow_up->ref ? reader_get(reader, follow_up->ref, &(struct fault){0}) : NULL;

    return attempt && attempt->kind == KIND(ATTEMPT) && equal(attempt->run, follow_up->run)
               ? take_pointer(&attempt)
               : NULL;
}

bool query_admits(const struct query *query, const Record *record)
{
    return record->seq > query->after && (!query->before || record->seq < query->before) &&
           query_matches(query, record);
}

static int oldest_first(const void *left, const void *right)
{
    uint64_t a = ((const Record *)left)->seq, b = ((const Record *)right)->seq;
    return (a > b) - (a < b);
}

static int newest_first(const void *left, const void *right)
{
    return -oldest_first(left, right);
}

static bool is_full(const struct finding *finding)
{
    return finding->rest.limit && finding->count >= finding->rest.limit;
}

static bool is_past_edge(const struct finding *finding, uint64_t seq)
{
    return finding->rest.newest_first ? seq < finding->edge : seq > finding->edge;
}

/* A view with a CAUSE's fields takes the place of a plain attempt. */
static void keep(struct finding *finding, const Record *record, bool knows_more)
{
    if (!query_admits(&finding->rest, record) ||
        (is_full(finding) && is_past_edge(finding, record->seq)))
        return;
    AUTO_MESSAGE Record *copy = wire_copy(&record->base);
    Record **kept =
        tsearch(copy, &finding->tree, finding->rest.newest_first ? newest_first : oldest_first);

    if (!kept)
        die("out of memory");
    if (*kept == copy) {
        if (!finding->count++ || is_past_edge(finding, record->seq))
            finding->edge = record->seq;
        take_pointer(&copy);
    } else if (knows_more) {
        wire_free(kept);
        *kept = take_pointer(&copy);
    }
}

static bool gather(void *context, const Record *record)
{
    struct finding *finding = context;
    bool is_cause = record->kind == KIND(CAUSE);
    bool follows = (is_cause || record->kind == KIND(RESULT)) && finding->rest.kind != record->kind;
    AUTO_MESSAGE Record *attempt = follows ? attempt_of(finding->reader, record) : NULL;

    if (attempt) {
        Record view = *attempt;
        record_add_cause(&view, record);
        keep(finding, &view, is_cause);
    }
    if (!attempt || !is_cause)
        keep(finding, record, false);
    return !is_full(finding) ||
           (finding->rest.newest_first ? record->seq > finding->edge
                                       : record->seq < finding->edge + MAX_LAG);
}

static void show(const void *node, VISIT when, void *context)
{
    struct finding *finding = context;

    if ((when == postorder || when == leaf) && finding->left)
        finding->left =
            finding->visit(finding->context, *(Record *const *)node) ? finding->left - 1 : 0;
}

static void drop(void *record)
{
    wire_free(&record);
}

static struct query within(struct query query, struct news news)
{
    query.after = query.after > news.seen ? query.after : news.seen;
    query.before = query.before && query.before <= news.size ? query.before : news.size + 1;
    return query;
}

int reader_find(struct reader *reader, const struct query *query, struct news news,
                record_visitor *visit, void *context, struct fault *fault)
{
    struct finding finding = {.reader = reader, .rest = *query, .visit = visit, .context = context};
    /* Not by agent: what follows a sub-agent's attempt may be in the name of the run's own. */
    struct query carriers = {
        .run = query->run,
        .source = query->sha256.digits ? NULL : query->source,
        .source_sha256 = query->source_sha256,
        .sha256 = query->sha256,
        .by_uid = query->by_uid,
        .uid = query->uid,
        .since_ns = query->since_ns,
        .after = query->after,
        .before = query->before ? query->before + MAX_LAG : 0,
        .newest_first = query->newest_first,
    };

    if (!query->source && !query->source_sha256 && !query->sha256.digits) {
        struct query plain = within(*query, news);
        return reader_query(reader, &plain, visit, context, fault);
    }
    finding.rest.sha256.digits = 0;
    finding.rest.source_sha256 = NULL;
    finding.rest.source = carriers.source ? NULL : query->source;
    carriers = within(carriers, news);
    int result = reader_query(reader, &carriers, gather, &finding, fault);
    finding.left = result < 0 ? 0 : query->limit ? query->limit : UINT64_MAX;
    twalk_r(finding.tree, show, &finding);
    tdestroy(finding.tree, drop);
    return result;
}
