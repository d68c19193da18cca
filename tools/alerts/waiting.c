/* The brokers are the queue: a try begins only for a request that one has just listed, so none is
 * made for a request that was answered, and a restart finds all that still wait. The store only
 * says when to ask them. */
#include "tools/alerts/waiting.h"

enum {
    FIRST_PAUSE_MS = 100, /* a request is listed a moment after its record is on disk */
    LONGEST_PAUSE_MS = 30 * 1000,
    SILENT_PAUSE_MS = 2000,
};

struct request_alert {
    struct alert alert;
    char *id, *run;
    uint64_t seq;
    size_t place; /* among its run's requests, oldest first */
    bool is_listed;
    const Portero__Question *question; /* if so, until the step that listed it ends */
};

static int by_id(const void *left, const void *right)
{
    return strcmp((*(struct request_alert *const *)left)->id,
                  (*(struct request_alert *const *)right)->id);
}

static void forget(struct request_alert *known)
{
    free(known->id);
    free(known->run);
    free(known);
}

/* Among the first `sorted`, or else a new one. */
static struct request_alert *find_or_add(struct waiting *waiting, size_t sorted,
                                         const Portero__Question *question)
{
    struct request_alert *known = &(struct request_alert){.id = question->id};
    struct request_alert **found =
        sorted ? bsearch(&known, waiting->known, sorted, sizeof(*waiting->known), by_id) : NULL;

    if (found)
        return *found;
    known = *APPEND(waiting->known, waiting->count) = xcalloc(1, sizeof(*known));
    known->id = xstrdup(question->id);
    known->run = xstrdup(question->run);
    known->seq = question->seq;
    return known;
}

static void take_listing(struct waiting *waiting, const struct questions *listing)
{
    size_t sorted = waiting->count, kept = 0;

    for (size_t i = 0; i < waiting->count; i++)
        waiting->known[i]->question = NULL;
    for (size_t run = 0; run < listing->reply_count; run++)
        for (size_t i = 0; i < listing->replies[run]->n_questions; i++) {
            const Portero__Question *question = listing->replies[run]->questions[i];
            struct request_alert *known = find_or_add(waiting, sorted, question);
            known->question = question;
            known->place = i;
        }
    for (size_t i = 0; i < waiting->count; i++) {
        struct request_alert *known = waiting->known[i];
        known->is_listed = known->question;
        if (known->is_listed || known->alert.state == ALERT_SENDING ||
            list_has(&listing->silent, known->run))
            waiting->known[kept++] = known;
        else
            forget(known);
    }
    if ((waiting->count = kept))
        qsort(waiting->known, kept, sizeof(*waiting->known), by_id);
}

/* Retries come last, and runs take turns, so that one with many requests does not hold up another.
 */
static bool comes_before(const struct request_alert *a, const struct request_alert *b)
{
    if (a->alert.tries != b->alert.tries)
        return a->alert.tries < b->alert.tries;
    return a->place != b->place ? a->place < b->place : a->seq < b->seq;
}

static struct request_alert *next_due(const struct waiting *waiting)
{
    struct request_alert *best = NULL;

    if (!lane_has_room(&waiting->lane))
        return NULL;
    for (size_t i = 0; i < waiting->count; i++) {
        struct request_alert *known = waiting->known[i];
        if (known->is_listed && alert_is_due(&known->alert) && (!best || comes_before(known, best)))
            best = known;
    }
    return best;
}

static bool note_found(void *found, const Record *record UNUSED)
{
    *(bool *)found = true;
    return false;
}

int waiting_step(struct waiting *waiting, struct reader *reader, uint64_t size, struct fault *fault)
{
    struct query pending = {.outcome = OUTCOME_PENDING, .after = waiting->seen, .limit = 1};
    AUTO_QUESTIONS struct questions listing = {0};
    bool has_news = false;

    if (size > waiting->seen && reader_query(reader, &pending, note_found, &has_news, fault) < 0)
        return -1;
    waiting->seen = size;
    if (!has_news && clock_steady_ms() < waiting->next_list_ms && !next_due(waiting))
        return 0;

    operator_list(&waiting->client, NULL, true, &listing);
    take_listing(waiting, &listing);
    for (struct request_alert *known; (known = next_due(waiting));) {
        AUTO_ALERT_MESSAGE struct message message = {0};
        message_of_question(&message, known->question, reader, waiting->detail);
        lane_send(&waiting->lane, &known->alert, &message);
    }

    int64_t longest = listing.silent.count ? SILENT_PAUSE_MS : LONGEST_PAUSE_MS;
    waiting->pause_ms = has_news || !waiting->pause_ms ? FIRST_PAUSE_MS : 2 * waiting->pause_ms;
    waiting->pause_ms = waiting->pause_ms < longest ? waiting->pause_ms : longest;
    waiting->next_list_ms = clock_steady_ms() + waiting->pause_ms;
    return 0;
}

void waiting_free(struct waiting *waiting)
{
    lane_stop(&waiting->lane);
    while (waiting->count)
        forget(waiting->known[--waiting->count]);
    free(take_pointer(&waiting->known));
}
