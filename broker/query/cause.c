/* Merges CAUSE records into their attempt. A worker wrote them, so they add to an attempt and never
 * touch what was asked or decided. */
#include "broker/query/cause.h"

/* A later trigger knows more. Of the versions of a file that repeats read, the first stays. */
void record_add_cause(Record *view, const Record *cause)
{
    if (cause->kind != KIND(CAUSE) || cause->ref != view->seq || !equal(cause->run, view->run))
        return;
    if (cause->turn) {
        view->turn = cause->turn;
        view->tool_call = cause->tool_call;
        view->tied_by = cause->tied_by;
    }
    if (cause->trigger) {
        view->trigger = cause->trigger;
        view->candidates = cause->candidates;
        view->n_candidates = cause->n_candidates;
    }
    if (!view->sha256.len) {
        view->sha256 = cause->sha256;
        view->snapshot_sha256 = cause->snapshot_sha256;
    }
    if (*cause->unexamined)
        view->unexamined = cause->unexamined;
}

static bool add_cause(void *context, const Record *cause)
{
    Record **record = context;
    AUTO_MESSAGE Record *before = *record;
    Record view = *before;

    record_add_cause(&view, cause);
    *record = wire_copy(&view.base);
    return true;
}

Record *reader_get_explained(struct reader *reader, uint64_t seq, struct fault *fault)
{
    AUTO_MESSAGE Record *record = reader_get(reader, seq, fault);
    struct query causes = {.kind = KIND(CAUSE), .ref = seq, .after = seq};

    if (!record || reader_query(reader, &causes, add_cause, &record, fault) < 0)
        return NULL;
    return take_pointer(&record);
}
