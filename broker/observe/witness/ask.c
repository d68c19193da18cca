#include "broker/observe/witness/ask.h"

enum {
    MAX_UNAPPROVED = 32, /* in a run; further calls just fail */
    LOOK_EVERY_MS = 200,
};

struct held {
    struct attempt attempt; /* first: its callback finds the rest from it */
    struct notification *call;
    struct event *timer;
    int refusal;
};

static size_t unapproved;

static void on_settled(struct attempt *attempt)
{
    AUTO_FREE struct held *held = (struct held *)attempt;

    unapproved -= attempt_may_act(attempt);
    event_free(held->timer);
    witness_resume(held->call, attempt_may_act(attempt), held->refusal);
    attempt_free(attempt);
}

/* The kernel does not say when a held call's process is killed. */
static void look_for_caller(int fd UNUSED, short what UNUSED, void *argument)
{
    struct held *held = argument;

    if (!witness_call_waits(held->call))
        attempt_abandon(&held->attempt);
}

bool ask_person(struct capsule *capsule, struct notification *call, const struct request *request,
                int refusal)
{
    struct decision decision;

    decide(capsule->grant, capsule->run->state, request, &decision);
    if (!decision.widens || capsule->grant->fds_only || unapproved == MAX_UNAPPROVED)
        return false;
    struct held *held = xcalloc(1, sizeof(*held));
    struct attempt *attempt = &held->attempt;

    unapproved++;
    *held = (struct held){.call = call,
                          .timer = run_watch(-1, EV_PERSIST, look_for_caller, held, LOOK_EVERY_MS),
                          .refusal = refusal};
    attempt_init(attempt, capsule);
    request_parse(&attempt->request, request->tool, &request->arg, 1, "/", "/");
    attempt->request.is_folder = request->is_folder;
    attempt->request.reads_too = request->reads_too;
    attempt->via = PORTERO__RECORD__VIA__WITNESS;
    attempt->exe = call->exe ? xstrdup(call->exe) : NULL;
    attempt->on_settled = on_settled;
    attempt_decide(attempt);
    attempt_submit(attempt);
    return true;
}
