/* The queue of questions. An id names one frozen request and is never given out again, a question
 * leaves the queue with its first answer, and whatever goes wrong ends in expiry. */
#include <sodium.h>

#include "broker/core/private.h"
#include "broker/shared/operator_address.h"

enum {
    MAX_WAITING = 256,
    MAX_WAITING_BYTES = 48 * 1024 * 1024,
    DEFAULT_TIMEOUT = 300,
};

struct waiting {
    Portero__Question shown; /* first: approvals_next() finds the rest from it */
    TAILQ_ENTRY(waiting) link;
    struct question *question;
    struct event *timer;
    char id[QUESTION_ID_LENGTH + 1];
    size_t size; /* 0 unless it was counted and announced */
    bool open;   /* it can be answered */
};

static TAILQ_HEAD(, waiting) queue = TAILQ_HEAD_INITIALIZER(queue);
static size_t waiting_count, waiting_bytes;

static void settle(struct waiting *waiting, Outcome answer)
{
    struct question *question = waiting->question;
    Portero__Answered answered = {PROTOBUF_C_MESSAGE_INIT(&portero__answered__descriptor),
                                  waiting->id, answer, question->approver, question->reason};

    if (waiting->size) {
        waiting_count--;
        waiting_bytes -= waiting->size;
        run_tell_caller(TO_CALLER(answered, ANSWERED, &answered));
    }
    TAILQ_REMOVE(&queue, waiting, link);
    event_free(waiting->timer);
    free(take_pointer(&question->waiting));
    question_answer(question, answer);
}

static void on_expiry(int fd UNUSED, short what UNUSED, void *waiting)
{
    settle(waiting, OUTCOME_EXPIRED);
}

static void expire_soon(struct waiting *waiting)
{
    waiting->open = false;
    event_active(waiting->timer, EV_TIMEOUT, 0);
}

static void fill_in(struct waiting *waiting, uint32_t seconds)
{
    struct question *question = waiting->question;
    const struct attempt *attempt = question->attempt;
    Portero__Question *shown = &waiting->shown;
    uint8_t random[(QUESTION_ID_LENGTH - QUESTION_RUN_PART) / 2];

    randombytes_buf(random, sizeof(random));
    memcpy(waiting->id, question_run_part(core.run.id), QUESTION_RUN_PART);
    sodium_bin2hex(waiting->id + QUESTION_RUN_PART, 2 * sizeof(random) + 1, random, sizeof(random));

    portero__question__init(shown);
    shown->id = waiting->id;
    shown->run = core.run.id;
    shown->agent = attempt->capsule->grant->agent;
    shown->caller = core.run.caller;
    shown->requester = core.run.requester;
    shown->profile = core.run.launch->profile;
    shown->seq = attempt_seq(attempt);
    shown->tool = attempt->request.tool;
    shown->arg = attempt->request.arg;
    shown->request = (char *)buf_text(&question->frozen);
    shown->sha256 = (ProtobufCBinaryData){SHA256_SIZE, question->sha256};
    shown->trigger = question->trigger;
    if (question->trigger)
        shown->excerpt = question->excerpt;
    shown->widens = attempt->decision->widens;
    shown->asked_ns = clock_wall_ns();
    shown->expires_ns = shown->asked_ns + (int64_t)seconds * 1000000000;
}

static bool has_room(size_t size)
{
    static bool said_full;

    if (waiting_count < MAX_WAITING && waiting_bytes + size <= MAX_WAITING_BYTES)
        return true;
    if (!said_full)
        run_notice("too much waits for approval (at most %d requests and %zu MiB): further "
                   "requests expire at once",
                   MAX_WAITING, MAX_WAITING_BYTES / MIB);
    said_full = true;
    return false;
}

void approvals_add(struct question *question)
{
    struct waiting *waiting = question->waiting = xcalloc(1, sizeof(*waiting));
    uint32_t asked = core.run.launch->approval_timeout, seconds = asked ? asked : DEFAULT_TIMEOUT;

    waiting->question = question;
    waiting->timer = run_watch(-1, 0, on_expiry, waiting, (uint64_t)seconds * 1000);
    fill_in(waiting, seconds);
    TAILQ_INSERT_TAIL(&queue, waiting, link);

    size_t size = portero__question__get_packed_size(&waiting->shown);
    if (core.run.ending || !has_room(size)) {
        expire_soon(waiting);
        return;
    }
    waiting->open = true;
    waiting_count++;
    waiting_bytes += waiting->size = size;
    run_tell_caller(TO_CALLER(question, QUESTION, &waiting->shown));
}

void approvals_withdraw(struct question *question)
{
    if (question && question->waiting)
        expire_soon(question->waiting);
}

void approvals_expire(void)
{
    struct waiting *waiting;

    TAILQ_FOREACH (waiting, &queue, link)
        expire_soon(waiting);
}

/* The timer stands still while the machine sleeps; the time that the person was told does not. */
static bool is_open(struct waiting *waiting)
{
    if (waiting->open && (core.run.ending || clock_wall_ns() >= waiting->shown.expires_ns))
        expire_soon(waiting);
    return waiting->open;
}

Portero__Question *approvals_next(const Portero__Question *previous)
{
    struct waiting *waiting =
        previous ? TAILQ_NEXT((const struct waiting *)previous, link) : TAILQ_FIRST(&queue);

    while (waiting && !is_open(waiting))
        waiting = TAILQ_NEXT(waiting, link);
    return waiting ? &waiting->shown : NULL;
}

int approvals_answer(const Portero__OperatorRequest__Answer *given, const char *approver)
{
    struct waiting *waiting;

    TAILQ_FOREACH (waiting, &queue, link) {
        if (!equal(waiting->id, given->id) || !is_open(waiting))
            continue;
        if (given->sha256.len != SHA256_SIZE ||
            memcmp(given->sha256.data, waiting->question->sha256, SHA256_SIZE) != 0)
            return ESTALE;
        waiting->question->approver = xstrdup(approver);
        char *reason = waiting->question->reason = xstrndup(given->reason, OPERATOR_MAX_REASON);
        services.mask(reason, strlen(reason), true);
        settle(waiting, given->approve ? OUTCOME_APPROVED : OUTCOME_REJECTED);
        return 0;
    }
    return ENOENT;
}
