/* What is under way through the proxy. The proxy knows a flow only by its id, so it cannot attach a
 * result or a page to any other record. */
#include "broker/mediate/net/net.h"
#include "broker/mediate/sent.h"

enum {
    BUCKETS = 256
};

static LIST_HEAD(, flow) flows[BUCKETS];
static size_t count;
static uint64_t *cut_ids;
static size_t cut_count;

static size_t bucket_of(uint64_t id)
{
    return (size_t)((id * UINT64_C(0x9e3779b97f4a7c15)) >> 32) % BUCKETS;
}

size_t flow_count(void)
{
    return count;
}

static void cut(const struct flow *flow)
{
    if (flow->state == FLOW_ACTING)
        *APPEND(cut_ids, cut_count) = flow->id;
}

static void on_cut(struct attempt *attempt, enum cut why UNUSED)
{
    cut((struct flow *)attempt);
}

static void on_cancel(struct call *call, enum cut why)
{
    if (why != CUT_LEFT)
        cut(call->state);
}

void flows_take_cuts(Portero__ProxyCut *which)
{
    which->ids = take_pointer(&cut_ids);
    which->n_ids = cut_count;
    cut_count = 0;
}

struct flow *flow_new(struct capsule *capsule, uint64_t id, struct call *call)
{
    struct flow *flow = xcalloc(1, sizeof(*flow));

    *flow = (struct flow){
        .attempt = call ? &call->attempt : &flow->own, .call = call, .id = id, .socket = -1};
    if (call) {
        call->state = flow;
        call->on_cancel = on_cancel;
        call_keep(call);
    } else {
        attempt_init(&flow->own, capsule);
        flow->own.via = PORTERO__RECORD__VIA__PROXY;
        flow->own.on_cut = on_cut;
    }
    LIST_INSERT_HEAD(&flows[bucket_of(id)], flow, link);
    count++;
    return flow;
}

struct flow *flow_find(uint64_t id)
{
    struct flow *flow;

    LIST_FOREACH (flow, &flows[bucket_of(id)], link)
        if (flow->id == id && !flow->left) /* a new proxy counts from the start */
            break;
    return flow;
}

void flow_free(struct flow *flow)
{
    LIST_REMOVE(flow, link);
    count--;
    secrets_end(flow->use, NULL);
    if (flow->call)
        call_release(flow->call);
    else
        attempt_free(&flow->own);
    list_free(&flow->headers);
    buf_free(&flow->body);
    close_fd(&flow->socket);
    free(flow);
}

static void end_with(struct flow *flow, const Portero__Result *result, ProtobufCBinaryData sent)
{
    if (flow->call && (flow->socket >= 0 || flow->state != FLOW_ACTING))
        call_fail(flow->call, ECONNREFUSED, "%s", result->error);
    else
        sent_result(flow->attempt, *result, sent);
    flow_free(flow);
}

void flow_end(struct flow *flow, const char *error)
{
    Portero__Result result = PORTERO__RESULT__INIT;

    result.error = (char *)error;
    end_with(flow, &result, wire_bytes(NULL));
}

static void abandon(struct flow *flow)
{
    if (!flow->left && flow->state == FLOW_DECIDING)
        attempt_abandon(flow->attempt);
    flow->left = true;
}

static void finish_call(struct flow *flow)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;

    reply.handle = PORTERO__REPLY__HANDLE__STREAM;
    call_finish(flow->call, &reply, &flow->socket, 1);
    close_fd(&flow->socket);
}

void flow_take_progress(const Portero__Progress *progress)
{
    struct flow *flow = flow_find(progress->id);
    Portero__Result result = PORTERO__RESULT__INIT;

    if (!flow)
        return; /* its client left as it was being refused */
    if (flow->state != FLOW_ACTING) {
        abandon(flow);
        return;
    }
    if (progress->connected && flow->call && flow->socket >= 0)
        finish_call(flow);
    if (progress->page.len && !flow->has_page)
        services.add_source(flow->attempt, flow->attempt->request.target, progress->media_type,
                            progress->page.data, progress->page.len);
    flow->has_page |= progress->page.len > 0;
    if (!progress->done)
        return;

    AUTO_FREE char *error = xstrndup(progress->error, KIB);
    result.status = (int32_t)(progress->status % 1000);
    result.bytes = progress->bytes;
    result.error = error;
    result.sent_bytes = progress->sent_bytes;
    if (progress->sent_sha256.len == SHA256_SIZE)
        result.sent_sha256 = progress->sent_sha256;
    secrets_end(take_pointer(&flow->use), progress->usage);
    end_with(flow, &result, progress->sent);
}

void flows_drop(const char *why)
{
    for (size_t i = 0; i < BUCKETS; i++)
        for (struct flow *flow = LIST_FIRST(&flows[i]), *next; flow; flow = next) {
            next = LIST_NEXT(flow, link);
            if (flow->state == FLOW_ACTING)
                flow_end(flow, why);
            else
                abandon(flow);
        }
}
