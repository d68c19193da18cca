/* An attempt while it waits for a person: frozen, asked about once, and decided again when the
 * answer comes, because the run may have changed meanwhile. */
#include "broker/core/attempt_inner.h"

#include "broker/core/launcher_link.h"
#include "broker/mediate/secrets/secrets.h"
#include "proto/text.h"

enum {
    MAX_FROZEN = 16 * 1024 * 1024,
    MAX_REJECTIONS = 4096
};

static void add_member(struct buf *json, const char *name, const char *value)
{
    buf_format(json, "\"%s\":", name);
    text_json(json, value, value ? strlen(value) : 0);
    buf_add_byte(json, ',');
}

/* What agreeing to a request that `widens` adds. */
static char *addition_text(const struct request *request)
{
    AUTO_FREE char *place = request->path ? xstrdup(request->path) : url_authority(&request->url);

    if (request->id == TOOL_WEB_REQUEST)
        return xformat("%s %s to %s, each still with approval", request->tool, request->method,
                       place);
    return xformat("%s %s%s", request->tool, place, request->is_folder ? " and all in it" : "");
}

static void freeze(struct attempt *attempt, const char *adds)
{
    struct buf *json = &attempt->inner->frozen;
    AUTO_BUF struct buf described = BUF(MAX_FROZEN);

    buf_free(json);
    *json = BUF(MAX_FROZEN);
    buf_add_byte(json, '{');
    add_member(json, "tool", attempt->request.tool);
    add_member(json, "arg", attempt->request.arg);
    add_member(json, "target", attempt->request.target);
    add_member(json, "rule", attempt->decision.rule);
    if (*attempt->jail)
        add_member(json, "jail", attempt->jail);
    if (adds) {
        buf_add_text(json, "\"widens\":true,");
        add_member(json, "adds", adds);
    }
    if (attempt->describe)
        attempt->describe(attempt, &described);
    json->failed |= described.failed;
    if (described.length > strlen("{}")) {
        buf_add(json, described.data + 1, described.length - 1);
    } else {
        buf_truncate(json, json->length - 1);
        buf_add_byte(json, '}');
    }
}

static bool is_being_asked(const struct attempts *attempts, const char *matter)
{
    const struct attempt_inner *other;

    LIST_FOREACH (other, &attempts->asking, asking_link)
        if (!other->follows && equal(other->matter, matter))
            return true;
    return false;
}

static void store_frozen(struct attempt *attempt, struct blob blob)
{
    /* The person sees the request itself; the store gets none that holds a stored secret. */
    AUTO_FREE char *masked = xstrndup(blob.bytes, blob.length);

    secrets_mask(attempt->run, masked, blob.length, false);
    if (memcmp(masked, blob.bytes, blob.length) == 0)
        journal_blob(attempt->run, &blob);
}

bool asking_begin(struct attempt *attempt)
{
    struct attempts *attempts = attempt->run->attempts;
    struct attempt_inner *inner = attempt->inner;
    AUTO_FREE char *adds = attempt->decision.widens ? addition_text(&attempt->request) : NULL;
    AUTO_BUF struct buf hash = BUF(KIB);

    freeze(attempt, adds);
    struct blob blob = blob_of(inner->frozen.data, inner->frozen.length);
    memcpy(inner->sha256, blob.sha256, SHA256_SIZE);
    text_hex(&hash, blob.sha256, SHA256_SIZE);
    free(inner->matter);
    inner->matter = xstrdup(adds ? adds : buf_text(&hash));

    if (inner->frozen.failed) {
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "a request for approval is at most 16 MiB", "");
    } else if (list_has(&attempts->rejected, inner->matter)) {
        attempt_refuse(attempt, OUTCOME_REJECTED, "a person already rejected this in this run",
                       "do not try it again");
    } else {
        inner->attempt = attempt;
        inner->follows = adds && is_being_asked(attempts, inner->matter);
        LIST_INSERT_HEAD(&attempts->asking, inner, asking_link);
        if (inner->follows)
            return false;
        store_frozen(attempt, blob);
    }
    return true;
}

void asking_keep_trigger(struct attempt *attempt, const Portero__Trigger *trigger,
                         const char *excerpt)
{
    AUTO_BUF struct buf packed = BUF(MIB);

    if (wire_pack(&packed, &trigger->base))
        attempt->inner->trigger =
            portero__trigger__unpack(NULL, packed.length - 4, packed.data + 4);
    attempt->inner->excerpt = xstrdup(excerpt ? excerpt : "");
}

static struct attempt_inner *follower_of(const struct attempts *attempts, const char *matter)
{
    struct attempt_inner *other;

    LIST_FOREACH (other, &attempts->asking, asking_link)
        if (other->follows && equal(other->matter, matter))
            return other;
    return NULL;
}

/* Those that waited behind this question start over: they are now allowed, rejected, or next. */
static void release_followers(struct attempt *leader, bool timed_out)
{
    struct attempt_inner **released = NULL, *follower;
    size_t count = 0;

    while ((follower = follower_of(leader->run->attempts, leader->inner->matter))) {
        LIST_REMOVE(follower, asking_link);
        follower->follows = false;
        *APPEND(released, count) = follower;
    }
    while (count--) {
        struct attempt *attempt = released[count]->attempt;
        if (timed_out || released[count]->abandoned)
            attempt_refuse(attempt, OUTCOME_EXPIRED, attempt->decision.rule, "nobody answered");
        attempt_decide(attempt);
        attempt_proceed(attempt);
    }
    free(released);
}

void asking_cancel(struct attempt *attempt)
{
    LIST_REMOVE(attempt->inner, asking_link);
    release_followers(attempt, false);
}

static int widen(struct attempt *attempt, struct fault *fault)
{
    const struct request *request = &attempt->request;
    Portero__Widen order = PORTERO__WIDEN__INIT;

    if (tool_is_fs(request->id)) {
        order.path = request->path;
        order.writable = request->id == TOOL_FS_WRITE;
        order.readable = request->id == TOOL_FS_READ;
        AUTO_MESSAGE void *done =
            launcher_ask(attempt->run, ORDER(widen, WIDEN, &order), NULL, fault);
        if (!done)
            return -1;
    }
    run_state_add(&attempt->run->state, request);
    return 0;
}

static void take_approval(struct attempt *attempt)
{
    struct decision asked = attempt->decision;
    struct fault fault;

    if (outcome_refuses(attempt_decide(attempt)->outcome))
        return;
    if (asked.widens && attempt->decision.widens && widen(attempt, &fault) < 0) {
        attempt_refuse(attempt, OUTCOME_INVALID, fault.text, "");
    } else if (!outcome_refuses(attempt_decide(attempt)->outcome)) {
        attempt->decision.outcome = OUTCOME_APPROVED;
        memcpy(attempt->decision.rule, asked.rule, sizeof(asked.rule));
    }
}

static void on_answer(struct question *question, Outcome answer, const char *approver)
{
    struct attempt *attempt = question->attempt;
    struct attempts *attempts = attempt->run->attempts;
    struct attempt_inner *inner = attempt->inner;

    LIST_REMOVE(inner, asking_link);
    inner->asked = false;
    inner->ref = attempt->seq;
    inner->approver = approver ? xstrdup(approver) : NULL;
    if (answer == OUTCOME_APPROVED)
        take_approval(attempt);
    else if (answer == OUTCOME_REJECTED || attempt_decide(attempt)->outcome != OUTCOME_REVOKED)
        attempt_refuse(attempt, answer, attempt->decision.rule,
                       answer == OUTCOME_REJECTED ? "a person rejected it"
                                                  : "nobody answered; see `portero approvals`");
    if (answer == OUTCOME_REJECTED && attempts->rejected.count < MAX_REJECTIONS)
        list_add(&attempts->rejected, inner->matter);
    attempt_proceed(attempt);
    release_followers(attempt, answer == OUTCOME_EXPIRED && !inner->abandoned);
}

void asking_ask(struct attempt *attempt)
{
    struct attempt_inner *inner = attempt->inner;

    inner->question = (struct question){
        .attempt = attempt,
        .frozen = buf_text(&inner->frozen),
        .sha256 = inner->sha256,
        .trigger = inner->trigger,
        .excerpt = inner->excerpt,
        .on_answer = on_answer,
    };
    if (inner->abandoned) {
        on_answer(&inner->question, OUTCOME_EXPIRED, NULL);
        return;
    }
    inner->asked = true;
    approvals_ask(attempt->run, &inner->question);
    if (attempt->on_waiting)
        attempt->on_waiting(attempt);
}

void asking_withdraw(struct attempt *attempt)
{
    if (!attempt->inner->asked)
        return;
    attempt->inner->asked = false;
    approvals_withdraw(attempt->run, &attempt->inner->question);
}

void attempts_reconsider(struct run *run)
{
    struct attempt_inner *inner;
    struct decision now;

    LIST_FOREACH (inner, &run->attempts->asking, asking_link) {
        decide(inner->attempt->grant, &run->state, &inner->attempt->request, &now);
        if (now.outcome == OUTCOME_REVOKED)
            asking_withdraw(inner->attempt);
    }
}
