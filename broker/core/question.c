/* An attempt while it waits for a person: frozen, asked about once, and decided again when the
 * answer comes, because the run may have changed meanwhile. */
#include <sodium.h>

#include "broker/core/private.h"
#include "proto/json.h"

enum {
    MAX_FROZEN = 16 * 1024 * 1024,
    MAX_ALL_FROZEN = 96 * 1024 * 1024, /* also of those that are not yet, or no longer, asked */
    MAX_REJECTIONS = 4096,
};

static LIST_HEAD(, question) unanswered;
static struct list rejected, reasons; /* their subjects, and what the agent was told of each */
static size_t frozen_bytes;

static void thaw(struct question *question)
{
    frozen_bytes -= question->frozen.length;
    buf_free(&question->frozen);
}

void question_free(struct question *question)
{
    if (!question)
        return;
    thaw(question);
    wire_free(&question->trigger);
    free(question->subject);
    free(question->rule);
    free(question->approver);
    free(question->reason);
    free(question->excerpt);
    free(question);
}

/* What agreeing to a request that `widens` adds. */
static char *addition_text(const struct request *request)
{
    AUTO_FREE char *place = request->path ? xstrdup(request->path) : url_authority(&request->url);

    if (request->id == TOOL_WEB_REQUEST)
        return xformat("%s %s to %s, each still with approval", request->tool, request->method,
                       place);
    return xformat("%s%s %s%s", request->reads_too ? "fs.read and " : "", request->tool, place,
                   request->is_folder ? " and all in it" : "");
}

static void freeze(struct question *question, const char *adds)
{
    struct attempt *attempt = question->attempt;
    struct buf *json = &question->frozen;

    json_begin_object(json, NULL);
    json_add_text(json, "tool", attempt->request.tool);
    json_add_text(json, "arg", attempt->request.arg);
    json_add_text(json, "target", attempt->request.target);
    json_add_text(json, "rule", attempt->decision->rule);
    if (attempt->request.jail)
        json_add_text(json, "jail", attempt->request.jail);
    if (adds) {
        json_add_bool(json, "widens", true);
        json_add_text(json, "adds", adds);
    }
    if (attempt->describe)
        attempt->describe(attempt, json);
    json_end_object(json);
    frozen_bytes += json->length;
}

static struct question *find(const char *subject, bool follower)
{
    struct question *other;

    LIST_FOREACH (other, &unanswered, link)
        if (other->follows == follower && equal(other->subject, subject))
            break;
    return other;
}

/* The person sees the request itself; the store gets none that holds a stored secret. */
static void store_frozen(const struct blob *blob)
{
    AUTO_FREE char *masked = xstrndup(blob->bytes, blob->length);

    services.mask(masked, blob->length, false);
    if (memcmp(masked, blob->bytes, blob->length) == 0)
        journal_blob(blob);
}

bool question_begin(struct attempt *attempt)
{
    struct question *question = xcalloc(1, sizeof(*question));
    AUTO_FREE char *adds = attempt->decision->widens ? addition_text(&attempt->request) : NULL;
    char hash[2 * SHA256_SIZE + 1];

    question_free(attempt->private->question);
    attempt->private->question = question;
    *question = (struct question){
        .attempt = attempt, .frozen = BUF(MAX_FROZEN), .rule = xstrdup(attempt->decision->rule)};
    freeze(question, adds);
    struct blob blob = blob_of(question->frozen.data, question->frozen.length);
    memcpy(question->sha256, blob.sha256, SHA256_SIZE);
    question->subject =
        xstrdup(adds ? adds : sodium_bin2hex(hash, sizeof(hash), blob.sha256, SHA256_SIZE));

    size_t earlier = 0;
    while (earlier < rejected.count && !equal(rejected.items[earlier], question->subject))
        earlier++;
    if (question->frozen.failed) {
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "a request for approval is at most 16 MiB", "");
    } else if (frozen_bytes > MAX_ALL_FROZEN) {
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "requests for approval hold at most 96 MiB",
                       "wait for some to be answered");
    } else if (earlier < rejected.count) {
        attempt_refuse(attempt, OUTCOME_REJECTED, "a person already rejected this in this run",
                       *reasons.items[earlier] ? reasons.items[earlier] : "do not try it again");
    } else {
        question->follows = adds && find(question->subject, false);
        LIST_INSERT_HEAD(&unanswered, question, link);
        if (!question->follows)
            store_frozen(&blob);
        return !question->follows;
    }
    thaw(question);
    return true;
}

void question_keep_trigger(struct question *question, const Portero__Trigger *trigger,
                           const char *excerpt)
{
    question->trigger = wire_copy(&trigger->base);
    question->excerpt = xstrdup(excerpt ? excerpt : "");
}

/* Those that waited behind this question start over: they are now allowed, rejected, or next. */
static void release_followers(const struct question *leader, bool timed_out)
{
    AUTO_FREE struct attempt **released = NULL;
    size_t count = 0;

    for (struct question *follower; (follower = find(leader->subject, true));) {
        LIST_REMOVE(follower, link);
        *APPEND(released, count) = follower->attempt;
    }
    while (count--) {
        struct attempt *attempt = released[count];
        if (timed_out || attempt->private->abandoned)
            attempt_refuse(attempt, OUTCOME_EXPIRED, attempt->decision->rule, "nobody answered");
        attempt_decide(attempt);
        attempt_proceed(attempt);
    }
}

void question_cancel(struct question *question)
{
    LIST_REMOVE(question, link);
    release_followers(question, false);
}

static void conclude(struct question *question)
{
    struct attempt *attempt = question->attempt;

    LIST_REMOVE(question, link);
    thaw(question);
    attempt_proceed(attempt);
    release_followers(question, attempt->decision->outcome == OUTCOME_EXPIRED &&
                                    !attempt->private->abandoned);
}

/* Decides again, as the run may have changed. False if it is refused now. */
static bool approve(const struct question *question)
{
    struct decision *decision = &question->attempt->private->decision;

    if (outcome_refuses(attempt_decide(question->attempt)->outcome))
        return false;
    decision->outcome = OUTCOME_APPROVED;
    stpcpy(decision->rule, question->rule);
    return true;
}

/* The approval is on record. If it comes to nothing, a refusal follows it there. */
static void on_widened(void *argument, const struct fault *fault)
{
    struct question *question = argument;
    struct attempt *attempt = question->attempt;

    attempt->private->ref = attempt->private->seq;
    if (fault && !outcome_refuses(attempt_decide(attempt)->outcome))
        attempt_refuse(attempt, OUTCOME_INVALID, fault->text, "");
    if (!approve(question)) {
        conclude(question);
        return;
    }
    thaw(question);
    question_cancel(question);
    attempt_settle(attempt);
}

void question_answer(struct question *question, Outcome answer)
{
    struct attempt *attempt = question->attempt;

    question->answered = true;
    attempt->private->ref = attempt->private->seq;
    attempt_decide(attempt);
    if (answer == OUTCOME_REJECTED) {
        const char *reason = question->reason;
        AUTO_FREE char *told = xformat("a person rejected it%s%s", *reason ? ": " : "", reason);
        attempt_refuse(attempt, answer, question->rule, told);
        if (rejected.count < MAX_REJECTIONS) {
            list_add(&rejected, question->subject);
            list_add(&reasons, *reason ? told : "");
        }
    } else if (answer == OUTCOME_EXPIRED && attempt->decision->outcome != OUTCOME_REVOKED) {
        attempt_refuse(attempt, answer, question->rule, "nobody answered; see `portero approvals`");
    }

    question->widening =
        (struct widening){&attempt->request, NULL, on_widened, .context = question};
    if (approve(question) && attempt->decision->widens)
        attempt_proceed(attempt); /* which widens the run once the answer is on disk */
    else
        conclude(question);
}

void question_ask(struct question *question)
{
    struct attempt *attempt = question->attempt;
    struct decision now = *attempt->decision;

    if (attempt->private->abandoned || decide_continue(&core.state, &attempt->request, &now)) {
        question_answer(question, OUTCOME_EXPIRED);
        return;
    }
    approvals_add(question);
    if (attempt->on_waiting)
        attempt->on_waiting(attempt);
}
