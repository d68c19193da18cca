/* agent.run: a command in a sibling capsule, under a grant that the caller wrote. The broker never
 * reads that grant's text: the launcher has it parsed and checked. Nor does it rely on the check,
 * since decide() asks every ancestor. The sub-agent lives as long as this call does. */
#include "broker/mediate/call.h"
#include "broker/policy/unpack.h"

enum {
    MAX_AT_ONCE = 32, /* further calls are refused: one that waited could be waiting for itself */
    MAX_GRANT = 64 * 1024,
};

struct delegation {
    struct grant *grant; /* never freed, as the tracer may hold it; the launcher bounds them all */
    Portero__Streams *streams;
    struct capsule *child;
    struct event *limit;
    const char *why; /* it was ended */
};

static const char timed_out[] = "the sub-agent was stopped by its limits.seconds";
static size_t at_once;

static void on_loaded(void *argument, const Portero__FromLauncher *answer,
                      struct wire_fds *fds UNUSED, const struct fault *fault)
{
    struct call *call = argument;
    struct attempt *attempt = &call->attempt;
    struct delegation *own = call->state;

    if (fault) {
        attempt_refuse(attempt, OUTCOME_INVALID, "the grant could not be loaded", fault->text);
    } else if (!answer->delegated->grant) {
        attempt_refuse(attempt, answer->delegated->refusal, answer->delegated->why, "");
    } else {
        own->grant = grant_unpack(answer->delegated->grant, guards_unpack);
        grant_set_parent(own->grant, attempt->capsule->grant, answer->delegated->number);
        free(attempt->request.target);
        attempt->request.target = xstrdup(own->grant->agent);
    }
    call_prepared(call);
}

static bool prepare(struct call *call)
{
    struct attempt *attempt = &call->attempt;
    Portero__Delegate order = PORTERO__DELEGATE__INIT;

    if (outcome_refuses(attempt_decide(attempt)->outcome))
        return true;
    if (call->body.length > MAX_GRANT || call->asked->streams.len > KIB) {
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "a sub-agent's grant is at most 64 KiB", "");
        return true;
    }
    if (at_once == MAX_AT_ONCE) {
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "a run has at most 32 sub-agents at once",
                       "wait for one to end");
        return true;
    }
    struct delegation *own = call->state = xcalloc(1, sizeof(*own));
    at_once++;
    own->streams =
        portero__streams__unpack(NULL, call->asked->streams.len, call->asked->streams.data);
    if (own->streams)
        own->streams->two_way = false; /* a socket could carry descriptors */
    order.jail = attempt->capsule->number;
    order.text = attempt->delegated = (ProtobufCBinaryData){call->body.length, call->body.data};
    order.cwd = call->cwd;
    order.environment = call->asked->environment;
    order.n_environment = call->asked->n_environment;
    grant_load_delegated(&order, on_loaded, call);
    services.mask(call->body.data, call->body.length, true);
    return false;
}

static void on_signal(struct call *call, int number)
{
    capsule_signal(((struct delegation *)call->state)->child, number);
}

static void on_start(struct capsule *child, int streams[3])
{
    struct call *call = child->owner.context;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    size_t count = 0;

    while (count < 3 && streams[count] >= 0)
        count++;
    reply.handle = PORTERO__REPLY__HANDLE__STREAMS;
    reply.data = wire_bytes(child->grant->agent);
    call_reply(call, &reply, streams, count);
    call->on_signal = on_signal;
    while (count--)
        close(streams[count]);
}

static void on_stop(struct capsule *child)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;

    reply.stopped = true;
    call_reply(child->owner.context, &reply, NULL, 0);
}

static void on_end(struct capsule *child, int status, const char *error)
{
    struct call *call = child->owner.context;
    const struct delegation *own = call->state;

    if (error)
        call_fail(call, EIO, "%s", error);
    else
        call_exit(call, own->why == timed_out ? EXIT_TIMED_OUT : status, 0, own->why);
}

/* Its own calls then lose their caller, and so its descendants and jails end too. */
static void end(struct delegation *own, const char *why)
{
    if (!own->why)
        own->why = why;
    capsule_kill(own->child);
}

static void on_cancel(struct call *call, enum cut why)
{
    end(call->state, why == CUT_LEFT ? "its caller left" : "agent.run was revoked");
}

static void on_time_limit(int fd UNUSED, short what UNUSED, void *own)
{
    end(own, timed_out);
}

static void act(struct call *call)
{
    struct delegation *own = call->state;
    struct capsule_owner owner = {on_start, on_end, call, on_stop, own->streams};
    struct grant *grant = own->grant;
    struct fault fault;

    grant->started_by = attempt_seq(&call->attempt);
    if (grant->limits.records) /* the run has one count */
        grant->limits.records += call->attempt.run->state->records;
    if (!(own->child = capsule_start_agent(grant, &call->attempt.request.args, owner, &fault))) {
        call_fail(call, fault.code, "%s", fault.text);
        return;
    }
    call->on_cancel = on_cancel;
    own->limit = run_watch(-1, 0, on_time_limit, own, grant->limits.seconds * 1000);
}

static void release(struct call *call)
{
    AUTO_FREE struct delegation *own = call->state;

    if (!own)
        return;
    at_once--;
    if (own->limit)
        event_free(own->limit);
    wire_free(&own->streams);
}

const struct handler agent_handler = {
    .prepare = prepare, .describe = call_describe_command, .act = act, .release = release};
