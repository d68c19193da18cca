/* The queue of questions. An id names one frozen request and is never given out again, a question
 * leaves the queue with its first answer, and whatever goes wrong ends in expiry. */
#include "broker/core/approvals.h"

#include <sodium.h>

#include "broker/query/live.h"
#include "broker/record/store.h"
#include "broker/shared/operator_address.h"
#include "proto/text.h"

enum {
    MAX_WAITING = 256,
    MAX_WAITING_BYTES = 48 * 1024 * 1024,
    DEFAULT_TIMEOUT = 300,
    NOTICE_ARG_LENGTH = 120,
};

struct waiting {
    Portero__Question shown; /* first: approvals_next() finds the rest from it */
    TAILQ_ENTRY(waiting) link;
    struct run *run;
    struct question *question;
    struct event *timer;
    char id[QUESTION_ID_LENGTH + 1];
    size_t size;
    bool admitted; /* counted and announced */
    bool open;     /* it can be answered */
};

struct approvals {
    TAILQ_HEAD(, waiting) queue;
    size_t count, bytes;
    bool said_full;
};

static void announce_answer(const struct waiting *waiting, Outcome answer, const char *approver)
{
    AUTO_BUF struct buf line = BUF(64 * KIB);

    buf_format(&line, "{\"event\":\"answer\",\"id\":\"%s\",\"run\":\"%s\",\"outcome\":\"%s\"",
               waiting->id, waiting->run->id, outcome_name(answer));
    if (approver) {
        buf_add_text(&line, ",\"approver\":");
        text_json(&line, approver, strlen(approver));
    }
    if (buf_add_byte(&line, '}'))
        run_status_line(waiting->run, buf_text(&line));
}

static void settle(struct waiting *waiting, Outcome answer, const char *approver)
{
    struct approvals *approvals = waiting->run->approvals;
    struct question *question = waiting->question;

    if (waiting->admitted) {
        approvals->count--;
        approvals->bytes -= waiting->size;
        announce_answer(waiting, answer, approver);
    }
    TAILQ_REMOVE(&approvals->queue, waiting, link);
    event_free(waiting->timer);
    free(waiting);
    question->waiting = NULL;
    question->on_answer(question, answer, approver);
}

static void on_expiry(int fd UNUSED, short what UNUSED, void *waiting)
{
    settle(waiting, OUTCOME_EXPIRED, NULL);
}

static void expire_soon(struct waiting *waiting)
{
    waiting->open = false;
    event_active(waiting->timer, EV_TIMEOUT, 0);
}

static void announce(const struct waiting *waiting)
{
    const Portero__Question *shown = &waiting->shown;
    AUTO_BUF struct buf line = BUF(OPERATOR_MAX_REPLY), what = BUF(4 * KIB);
    size_t length = strnlen(shown->arg, NOTICE_ARG_LENGTH);
    const char *flag = run_flag(waiting->run);

    buf_add_text(&line, "{\"event\":\"approval\",");
    question_json_members(&line, shown);
    if (buf_add_byte(&line, '}'))
        run_status_line(waiting->run, buf_text(&line));

    text_escape(&what, shown->arg, length);
    run_notice(waiting->run,
               "request %s needs approval: %s %s%s\n"
               "  %s: `portero approvals%s`, or `portero approve%s %s`",
               waiting->id, shown->tool, buf_text(&what), shown->arg[length] ? "..." : "",
               *flag ? "an approver answers with" : "in another terminal", flag, flag, waiting->id);
}

static void fill_in(struct waiting *waiting, uint32_t seconds)
{
    const struct question *question = waiting->question;
    const struct attempt *attempt = question->attempt;
    Portero__Question *shown = &waiting->shown;
    uint8_t random[(QUESTION_ID_LENGTH - QUESTION_RUN_PART) / 2];

    randombytes_buf(random, sizeof(random));
    memcpy(waiting->id, question_run_part(waiting->run->id), QUESTION_RUN_PART);
    sodium_bin2hex(waiting->id + QUESTION_RUN_PART, 2 * sizeof(random) + 1, random, sizeof(random));

    portero__question__init(shown);
    shown->id = waiting->id;
    shown->run = waiting->run->id;
    shown->agent = waiting->run->grant->agent;
    shown->caller = waiting->run->caller;
    shown->seq = attempt->seq;
    shown->tool = attempt->request.tool;
    shown->arg = attempt->request.arg;
    shown->request = (char *)question->frozen;
    shown->sha256 = (ProtobufCBinaryData){SHA256_SIZE, (uint8_t *)question->sha256};
    shown->trigger = (Portero__Trigger *)question->trigger;
    if (question->trigger && question->excerpt)
        shown->excerpt = (char *)question->excerpt;
    shown->widens = attempt->decision.widens;
    shown->asked_ns = clock_wall_ns();
    shown->expires_ns = shown->asked_ns + (int64_t)seconds * 1000000000;
    waiting->size = portero__question__get_packed_size(shown);
}

static bool has_room(struct run *run, size_t size)
{
    struct approvals *approvals = run->approvals;

    if (approvals->count < MAX_WAITING && approvals->bytes + size <= MAX_WAITING_BYTES)
        return true;
    if (!approvals->said_full)
        run_notice(run,
                   "too much waits for approval (at most %d requests and %zu MiB): further "
                   "requests expire at once",
                   MAX_WAITING, MAX_WAITING_BYTES / MIB);
    approvals->said_full = true;
    return false;
}

void approvals_ask(struct run *run, struct question *question)
{
    struct approvals *approvals = run->approvals;
    struct waiting *waiting = xcalloc(1, sizeof(*waiting));
    uint32_t seconds = run->launch->approval_timeout;

    if (!seconds)
        seconds = DEFAULT_TIMEOUT;
    waiting->run = run;
    waiting->question = question;
    question->waiting = waiting;
    waiting->timer = run_watch(run, -1, 0, on_expiry, waiting, (uint64_t)seconds * 1000);
    fill_in(waiting, seconds);
    TAILQ_INSERT_TAIL(&approvals->queue, waiting, link);

    if (run->ending || !has_room(run, waiting->size)) {
        expire_soon(waiting);
        return;
    }
    waiting->admitted = waiting->open = true;
    approvals->count++;
    approvals->bytes += waiting->size;
    announce(waiting);
}

void approvals_withdraw(struct run *run UNUSED, struct question *question)
{
    if (question->waiting)
        expire_soon(question->waiting);
}

/* The timer stands still while the machine sleeps; the time that the person was told does not. */
static bool is_open(struct waiting *waiting)
{
    if (waiting->open && (waiting->run->ending || clock_wall_ns() >= waiting->shown.expires_ns))
        expire_soon(waiting);
    return waiting->open;
}

Portero__Question *approvals_next(struct run *run, const Portero__Question *previous)
{
    struct waiting *waiting = previous ? TAILQ_NEXT((const struct waiting *)previous, link)
                                       : TAILQ_FIRST(&run->approvals->queue);

    while (waiting && !is_open(waiting))
        waiting = TAILQ_NEXT(waiting, link);
    return waiting ? &waiting->shown : NULL;
}

int approvals_answer(struct run *run, const char *id, ProtobufCBinaryData sha256, bool approve,
                     const char *approver)
{
    struct waiting *waiting;

    TAILQ_FOREACH (waiting, &run->approvals->queue, link) {
        if (!equal(waiting->id, id) || !is_open(waiting))
            continue;
        if (sha256.len != SHA256_SIZE ||
            memcmp(sha256.data, waiting->question->sha256, SHA256_SIZE) != 0)
            return ESTALE;
        settle(waiting, approve ? OUTCOME_APPROVED : OUTCOME_REJECTED, approver);
        return 0;
    }
    return ENOENT;
}

static int start(struct run *run, struct fault *fault UNUSED)
{
    run->approvals = xcalloc(1, sizeof(*run->approvals));
    TAILQ_INIT(&run->approvals->queue);
    return 0;
}

static bool finish(struct run *run)
{
    struct waiting *waiting;

    if (!run->approvals)
        return false;
    TAILQ_FOREACH (waiting, &run->approvals->queue, link)
        expire_soon(waiting);
    return !TAILQ_EMPTY(&run->approvals->queue);
}

const struct part approvals_part = {.start = start, .finish = finish};
