/* No refusal is dropped in silence. One that finds the queue full, or whose tries are used up, is
 * counted, and the count is an alert of its own. */
#include "tools/alerts/refusals.h"

enum {
    RECORDS_A_STEP = 10000, /* so that a backlog does not keep waiting requests from their turn */
    REPORT_MS = 60 * 1000,
};

static void add_missed(struct refusals *refusals, struct missed more)
{
    struct missed *missed = &refusals->missed;

    if (!missed->count) {
        *missed = more;
        refusals->report_ms = clock_steady_ms() + REPORT_MS;
        return;
    }
    missed->count += more.count;
    missed->first = more.first < missed->first ? more.first : missed->first;
    missed->last = more.last > missed->last ? more.last : missed->last;
}

static void miss(struct refusals *refusals, uint64_t seq)
{
    add_missed(refusals, (struct missed){1, seq, seq, clock_wall_ns()});
}

static bool has_room(const struct refusals *refusals, const char *run)
{
    size_t of_run = 0;

    if (refusals->count == REFUSALS_QUEUE)
        return false;
    for (size_t i = 0; i < refusals->count && of_run < REFUSALS_OF_A_RUN; i++)
        of_run += equal(refusals->queue[i].run, run);
    return of_run < REFUSALS_OF_A_RUN;
}

static bool enqueue(void *context, const Record *record)
{
    struct refusals *refusals = context;
    bool is_injection =
        record->trigger && record->trigger->basis == PORTERO__TRIGGER__BASIS__INJECTION;

    if (record->probe || (refusals->only_injections && !is_injection))
        return true;
    if (has_room(refusals, record->run))
        refusals->queue[refusals->count++] =
            (struct queued_refusal){record->seq, xstrdup(record->run)};
    else
        miss(refusals, record->seq);
    return true;
}

static void dequeue(struct refusals *refusals)
{
    free(refusals->queue[0].run);
    memmove(refusals->queue, refusals->queue + 1, --refusals->count * sizeof(*refusals->queue));
}

void refusals_settle(struct refusals *refusals)
{
    bool was_sent = refusals->alert.state == ALERT_SENT;

    if (!was_sent && refusals->alert.state != ALERT_GIVEN_UP)
        return;
    if (!was_sent && refusals->reported.count)
        add_missed(refusals, refusals->reported);
    else if (!was_sent)
        miss(refusals, refusals->queue[0].seq);
    if (!refusals->reported.count)
        dequeue(refusals);
    refusals->reported = (struct missed){0};
    refusals->alert = (struct alert){0};
}

static bool is_time_to_report(const struct refusals *refusals)
{
    return refusals->missed.count && !refusals->alert.tries &&
           (clock_steady_ms() >= refusals->report_ms ||
            (!refusals->count && !refusals->lane.is_failing));
}

static void send_next(struct refusals *refusals, struct reader *reader)
{
    AUTO_ALERT_MESSAGE struct message message = {0};

    if (is_time_to_report(refusals)) {
        refusals->reported = refusals->missed;
        refusals->missed = (struct missed){0};
    }
    if (refusals->reported.count) {
        message_of_missed(&message, &refusals->reported);
    } else if (refusals->count) {
        AUTO_MESSAGE Record *record =
            reader_get(reader, refusals->queue[0].seq, &(struct fault){0});
        if (record)
            message_of_refusal(&message, record, reader, refusals->detail);
        else /* it was pruned meanwhile */
            refusals->alert.state = ALERT_GIVEN_UP;
    }
    if (message.json.length)
        lane_send(&refusals->lane, &refusals->alert, &message);
}

int refusals_step(struct refusals *refusals, struct reader *reader, uint64_t size,
                  struct fault *fault)
{
    struct query query = refusals->filter;

    if (size > refusals->seen) {
        query.after = refusals->seen;
        refusals->seen = size - query.after < RECORDS_A_STEP ? size : query.after + RECORDS_A_STEP;
        query.before = refusals->seen + 1;
        if (reader_query(reader, &query, enqueue, refusals, fault) < 0) {
            refusals->seen = query.after;
            return -1;
        }
    }
    if (alert_is_due(&refusals->alert) && lane_has_room(&refusals->lane))
        send_next(refusals, reader);
    return 0;
}

uint64_t refusals_done(const struct refusals *refusals)
{
    const uint64_t open[] = {refusals->count ? refusals->queue[0].seq : 0, refusals->missed.first,
                             refusals->reported.first};
    uint64_t done = refusals->seen;

    for (size_t i = 0; i < COUNT(open); i++)
        if (open[i] && open[i] <= done)
            done = open[i] - 1;
    return done;
}

void refusals_clear(struct refusals *refusals)
{
    lane_stop(&refusals->lane);
    while (refusals->count)
        free(refusals->queue[--refusals->count].run);
    refusals->missed = refusals->reported = (struct missed){0};
    refusals->alert = (struct alert){0};
}
