/* What is under way through the proxy. The proxy knows a flow only by its id, so it cannot attach a
 * result or a page to any other record. */
#include "broker/core/journal.h"
#include "broker/mediate/net/web.h"
#include "broker/observe/sources.h"

static size_t bucket_of(uint64_t id)
{
    return (size_t)((id * UINT64_C(0x9e3779b97f4a7c15)) >> 32) % FLOW_BUCKETS;
}

struct flow *flow_new(const struct guest *guest, uint64_t id)
{
    struct web *web = guest->identity.run->web;
    struct flow *flow = xcalloc(1, sizeof(*flow));

    attempt_init(&flow->attempt, &guest->identity);
    flow->attempt.via = PORTERO__RECORD__VIA__PROXY;
    flow->id = id;
    flow->socket = -1;
    flow->shown = BUF(16 * MIB);
    LIST_INSERT_HEAD(&web->flows[bucket_of(id)], flow, link);
    web->flow_count++;
    return flow;
}

struct flow *flow_find(struct run *run, uint64_t id)
{
    struct flow *flow;

    LIST_FOREACH (flow, &run->web->flows[bucket_of(id)], link)
        if (flow->id == id && !flow->left) /* a new proxy counts from the start */
            break;
    return flow;
}

void flow_free(struct flow *flow)
{
    LIST_REMOVE(flow, link);
    flow->attempt.run->web->flow_count--;
    secrets_end(flow->use, NULL);
    attempt_free(&flow->attempt);
    buf_free(&flow->shown);
    close_fd(&flow->socket);
    free(flow);
}

static void end_with(struct flow *flow, const Portero__Result *result)
{
    if (flow->call)
        call_fail(flow->call, ECONNREFUSED, "%s", result->error);
    else
        journal_result(flow->attempt.run, flow->attempt.seq, result);
    flow_free(flow);
}

void flow_end(struct flow *flow, const char *error)
{
    Portero__Result result = PORTERO__RESULT__INIT;

    result.error = (char *)error;
    end_with(flow, &result);
}

static void abandon(struct flow *flow)
{
    if (!flow->left && !flow->settled)
        attempt_abandon(&flow->attempt);
    flow->left = true;
}

static void finish_call(struct flow *flow)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;

    reply.handle = PORTERO__REPLY__HANDLE__STREAM;
    call_finish(take_pointer(&flow->call), &reply, &flow->socket, 1);
    close_fd(&flow->socket);
}

void flow_take_progress(struct run *run, const Portero__Progress *progress)
{
    struct flow *flow = flow_find(run, progress->id);
    Portero__Result result = PORTERO__RESULT__INIT;

    if (!flow)
        return; /* its client left as it was being refused */
    if (!flow->acting) {
        abandon(flow);
        return;
    }
    if (progress->connected && flow->call)
        finish_call(flow);
    if (progress->page.len && !flow->has_page)
        sources_add_bytes(run, flow->attempt.request.target, progress->page.data,
                          progress->page.len);
    flow->has_page |= progress->page.len > 0;
    if (!progress->done)
        return;

    AUTO_FREE char *error = xstrndup(progress->error, KIB);
    result.status = (int32_t)(progress->status % 1000);
    result.bytes = progress->bytes;
    result.error = error;
    secrets_end(take_pointer(&flow->use), progress->usage);
    end_with(flow, &result);
}

/* What was permitted before goes on only if it would be now, without a person. */
static bool must_be_cut(const struct flow *flow, enum cut why)
{
    const struct attempt *attempt = &flow->attempt;
    struct run_state state = attempt->run->state;
    struct decision now;

    state.records = 0; /* that limit only stops new requests */
    decide(attempt->grant, &state, &attempt->request, &now);
    if (now.outcome == OUTCOME_REVOKED ||
        (attempt->jail && list_has(&state.revoked, attempt->jail)))
        return true;
    /* A question that is still open may stay so: a person will see what leaves. */
    return why == CUT_PRIVATE && now.outcome != OUTCOME_ALLOWED &&
           (flow->acting || attempt->decision.outcome != OUTCOME_PENDING);
}

void flows_cut(struct run *run, enum cut why, Portero__ProxyCut *cut)
{
    struct flow *flow;

    for (size_t i = 0; i < FLOW_BUCKETS; i++)
        LIST_FOREACH (flow, &run->web->flows[i], link) {
            if (!must_be_cut(flow, why))
                continue;
            flow->doomed = true;
            if (flow->acting)
                *APPEND(cut->ids, cut->n_ids) = flow->id;
        }
}

void flows_drop(struct run *run, const char *why)
{
    for (size_t i = 0; i < FLOW_BUCKETS; i++)
        for (struct flow *flow = LIST_FIRST(&run->web->flows[i]), *next; flow; flow = next) {
            next = LIST_NEXT(flow, link);
            if (flow->acting)
                flow_end(flow, why);
            else
                abandon(flow);
        }
}
