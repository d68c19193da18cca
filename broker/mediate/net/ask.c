/* The proxy's questions, and their verdicts. A verdict to go on is sent only once the attempt is on
 * disk, and names the host, port and path as they were decided. */
#include <stdio.h>

#include "broker/mediate/net/net.h"
#include "broker/policy/advice.h"
#include "broker/policy/match.h"
#include "proto/json.h"

static void send_verdict(const struct flow *flow, Portero__Verdict *verdict, int far)
{
    verdict->id = flow->id;
    if (!flow->left)
        proxy_send(TO_PROXY(verdict, VERDICT, verdict), &far, far >= 0);
}

static void send_failure(struct flow *flow, const char *error)
{
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;
    Portero__Usage nothing = PORTERO__USAGE__INIT;

    verdict.message = (char *)error;
    send_verdict(flow, &verdict, -1);
    nothing.complete = true;
    secrets_end(take_pointer(&flow->use), &nothing);
    flow_end(flow, error);
}

/* Whether a web entry names the attempt's host, whatever its paths and methods. */
static bool host_is_known(const struct attempt *attempt, bool with_secret)
{
    const struct grant *grant = attempt->capsule->grant;
    const struct url *url = &attempt->request.url;

    for (size_t i = 0; i < grant->entry_count && url->host; i++) {
        const struct grant_entry *entry = &grant->entries[i];

        if (entry->tool == TOOL_NET_CONNECT || (with_secret && !entry->secret))
            continue;
        for (size_t k = 0; k < entry->endpoint_count; k++)
            if (endpoint_has_host(&entry->endpoints[k], url->host, url->port))
                return true;
    }
    return false;
}

static void send_refusal(struct flow *flow)
{
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;
    AUTO_FREE char *message = attempt_explain(flow->attempt);

    if (attempt_is_refused(flow->attempt)) {
        verdict.outcome = (char *)outcome_name(flow->attempt->decision->outcome);
        verdict.rule = (char *)flow->attempt->decision->rule;
    }
    verdict.message = message;
    verdict.use_http = host_is_known(flow->attempt, true);
    send_verdict(flow, &verdict, -1);
    flow_free(flow);
}

static void send_permission(struct flow *flow)
{
    const struct request *request = &flow->attempt->request;
    const struct run *run = flow->attempt->run;
    const struct url *url = &request->url;
    const Portero__Credential *credential = NULL;
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;
    AUTO_FREE char *target = NULL;
    AUTO_FREE char *host = NULL;
    AUTO_CLOSE int far = -1;
    struct route route;
    struct fault fault;

    if (net_find_way(flow, &verdict, &route, &far, &fault) < 0 ||
        (flow->use && secrets_credential(flow->use, &credential, &fault) < 0) ||
        (flow->own.is_turn && transcript_begin(flow->attempt, &fault) < 0)) {
        send_failure(flow, fault.text);
        return;
    }
    verdict.action = PORTERO__VERDICT__ACTION__TUNNEL;
    if (request->id != TOOL_NET_CONNECT) {
        verdict.action = PORTERO__VERDICT__ACTION__FORWARD;
        target = xformat("%s%s%s", url->path, url->query ? "?" : "", url->query ? url->query : "");
        host = url_short_authority(url);
        verdict.target = target;
        verdict.host = host;
        verdict.bare = flow->bare;
        verdict.credential = (Portero__Credential *)credential;
        /* A model's reply is no source: it names every target that the agent then tries. */
        verdict.snapshot = !flow->own.is_turn;
        verdict.turn = flow->own.is_turn ? attempt_seq(flow->attempt) : 0;
        verdict.private_read = run->state->private_read;
        /* A history would be stored again with every turn. */
        verdict.keep = run->grant->keep & KEEP_REQUESTS &&
                       !(flow->own.is_turn && run->grant->keep & KEEP_CONVERSATION);
    }
    send_verdict(flow, &verdict, far);
    list_free(&flow->headers);
    buf_free(&flow->body);
    flow->state = FLOW_ACTING;
}

static void on_settled(struct attempt *attempt)
{
    struct flow *flow = (struct flow *)attempt;
    bool unseen = attempt->decision->outcome == OUTCOME_APPROVED &&
                  attempt->request.id != TOOL_NET_CONNECT && !flow->shown;

    if (!attempt_may_act(attempt))
        send_refusal(flow);
    else if (flow->left)
        send_failure(flow, "the client left");
    else if (unseen)
        send_failure(flow, "the run's rights narrowed while it was being decided; try again");
    else if (!secrets_await_key(flow->use))
        send_permission(flow);
}

static void on_waiting(struct attempt *attempt)
{
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;

    verdict.action = PORTERO__VERDICT__ACTION__WAIT;
    send_verdict((struct flow *)attempt, &verdict, -1);
}

static void describe(struct attempt *attempt, struct buf *json)
{
    const struct flow *flow = (struct flow *)attempt;

    json_add_text(json, "method", attempt->request.method);
    json_add_text(json, "url", attempt->request.target);
    if (flow->shown) {
        json_add_texts(json, "headers", flow->headers.items, flow->headers.count);
        json_add_bytes(json, "body", flow->body.data, flow->body.length);
    }
}

static void keep_for_person(struct flow *flow, const Portero__Ask *ask)
{
    flow->shown = true;
    flow->body = BUF(ask->body.len);
    flow->headers = list_copy(ask->headers, ask->n_headers);
    if (!buf_add(&flow->body, ask->body.data, ask->body.len))
        die("out of memory");
}

static void take_objection(struct attempt *attempt, const Portero__Ask *ask)
{
    const struct flow *earlier = ask->overturns ? flow_find(ask->overturns) : NULL;
    char rule[sizeof(attempt->decision->rule)];

    switch (ask->objection) {
    case PORTERO__ASK__OBJECTION__ADDRESS:
        if (earlier && earlier->state == FLOW_ACTING)
            attempt_follows(attempt, earlier->attempt);
        snprintf(rule, sizeof(rule), "its address, %.50s, is private (built-in)", ask->detail);
        attempt_refuse(attempt, OUTCOME_OUT_OF_SCOPE, rule,
                       "if that is meant, add the address to the same allowlist, or name it with "
                       "--connect-to; Portero's console is never reachable");
        break;
    case PORTERO__ASK__OBJECTION__LEAK:
        snprintf(rule, sizeof(rule), "leak: %.200s in the body", ask->detail);
        attempt_refuse(attempt, OUTCOME_FORBIDDEN, rule, "the upload was broken off before it");
        break;
    case PORTERO__ASK__OBJECTION__UNUSED_CONNECT:
        if (!attempt_is_refused(attempt))
            attempt_refuse(attempt, OUTCOME_INVALID, "no HTTP request followed the CONNECT", "");
        break;
    default:
        snprintf(rule, sizeof(rule), "malformed request: %.280s", ask->detail);
        attempt_refuse(attempt, OUTCOME_INVALID, rule, "");
    }
}

/* A CONNECT that is no granted tunnel is opened all the same, to nowhere: each request in it is
 * then decided, and a refusal can be read. */
static bool inspect(struct flow *flow)
{
    const struct attempt *attempt = flow->attempt;
    const struct decision *decision = attempt->decision;
    const struct url *url = &attempt->request.url;
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;

    if (!url->host || (!outcome_refuses(decision->outcome) && !decision->widens))
        return false;
    verdict.known_host = host_is_known(attempt, false);
    bool asks_for_web =
        (url->port == 80 || url->port == 443) && grant_asks_for_web(attempt->capsule->grant);
    if (decision->widens && !verdict.known_host && !asks_for_web)
        return false;
    verdict.action = PORTERO__VERDICT__ACTION__INSPECT;
    send_verdict(flow, &verdict, -1);
    return true;
}

/* A cap or a leak may still refuse what the call was allowed. */
static void on_redeemed(struct attempt *attempt, struct secret_use *use)
{
    ((struct flow *)attempt)->use = use;
    if (attempt_may_act(attempt))
        on_settled(attempt);
    else
        attempt_submit(attempt);
}

/* Returns true if the proxy must read the body first. */
static bool needs_body(struct flow *flow, const Portero__Ask *ask)
{
    struct attempt *attempt = flow->attempt;
    const struct grant_entry *entry = attempt->decision->entry;
    bool pending = attempt->decision->outcome == OUTCOME_PENDING;
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;

    if (ask->upgrade && (pending || (entry && entry->secret))) {
        attempt_refuse(attempt, OUTCOME_FORBIDDEN, "a WebSocket cannot be approved or given a key",
                       "it needs a web.request entry without approval and without a secret");
    } else if (ask->preview || (pending && !ask->shown)) {
        verdict.action = PORTERO__VERDICT__ACTION__GATHER;
        verdict.show = pending;
        verdict.keyless = entry && !entry->secret;
        send_verdict(flow, &verdict, -1);
        return true;
    } else if (pending && !ask->whole) {
        attempt_refuse(attempt, OUTCOME_OVER_LIMIT, "a body that needs approval is at most 2 MiB",
                       "send less, or grant it with \"requiresHumanApproval\": false");
    } else if (pending) {
        keep_for_person(flow, ask);
    }
    return false;
}

static void take_request(struct flow *flow, const Portero__Ask *ask)
{
    struct attempt *attempt = flow->attempt;

    attempt->describe = describe;
    attempt->is_turn = ask->to_model;
    bool needs_person = attempt->decision->outcome == OUTCOME_PENDING;
    if (ticket_redeem(ask->ticket, attempt)) {
        flow->bare = needs_person; /* who saw the call's URL, and no headers */
        secrets_submit(attempt, ask->findings, on_redeemed);
    } else if (!attempt_is_refused(attempt) && needs_body(flow, ask)) {
        flow_free(flow);
    } else {
        flow->use = secrets_submit(attempt, ask->findings, NULL);
    }
}

/* The host was only looked up, so its port and protocol are not known. */
static char *advice_for_name(const struct grant *grant, const char *host, bool administered)
{
    if (administered)
        return xstrdup(ASK_AN_ADMINISTRATOR);
    if (tool_listed(&grant->never, "web.get"))
        return xstrdup("to allow it, look at the grant's \"never\" first");
    if (grant->is_jail)
        return xstrdup("to grant it, add the host to a web.get or net.connect entry in the jail's "
                       "own \"grant\"");
    return xformat(
        "to grant it, run with --web %s, or if it is no web server add it with its port to "
        "a net.connect entry",
        host);
}

/* `host` is the name as parsed, or NULL. */
static void refuse_name(struct attempt *attempt, const char *host)
{
    if (!host) {
        attempt_refuse(attempt, OUTCOME_INVALID, "a look-up of something that is no host name", "");
    } else if (grant_names_host(attempt->capsule->grant, host, true)) {
        attempt_refuse(
            attempt, OUTCOME_OUT_OF_SCOPE,
            "a look-up of a net.connect host that has no listener in the capsule",
            "name that very host in the allowlist, or reach it through the proxy variables "
            "or `portero call net.connect`");
    } else {
        AUTO_FREE char *advice =
            advice_for_name(attempt->capsule->grant, host, attempt->run->state->administered);
        attempt_refuse(attempt, OUTCOME_OUT_OF_SCOPE, "a look-up of a host that no allowlist names",
                       advice);
    }
}

/* A name with listeners needs no record, as what is then asked there gets one. Any other name is
 * all that is ever learnt of a program that ignores the proxy. */
static void take_name(struct flow *flow, const char *name)
{
    struct attempt *attempt = flow->attempt;
    Portero__Verdict verdict = PORTERO__VERDICT__INIT;
    struct url url = {0};
    struct fault fault;

    if (!strchr(name, ':') && url_parse_authority(&url, name, 443, &fault) == 0)
        verdict.host = (char *)listeners_find(attempt->capsule, url.host);
    if (url.host && verdict.host) {
        verdict.action = PORTERO__VERDICT__ACTION__RESOLVE;
        send_verdict(flow, &verdict, -1);
        flow_free(flow);
    } else {
        refuse_name(attempt, url.host);
        secrets_screen(attempt);
        attempt_submit(attempt);
    }
    url_free(&url);
}

bool web_take_ask(const Portero__Ask *ask)
{
    struct capsule *capsule = proxy_find_capsule(ask->capsule);
    bool is_request = ask->kind == PORTERO__ASK__KIND__REQUEST;

    if (flow_find(ask->id))
        return false;
    if (!capsule || flow_count() >= MAX_FLOWS) {
        Portero__Verdict verdict = PORTERO__VERDICT__INIT;
        verdict.id = ask->id;
        verdict.message =
            capsule ? "too many requests wait for a decision" : "its capsule has ended";
        proxy_send(TO_PROXY(verdict, VERDICT, &verdict), NULL, 0);
        return true;
    }
    struct flow *flow = flow_new(capsule, ask->id, NULL);
    struct attempt *attempt = flow->attempt;
    const struct run *run = capsule->run;

    if (is_request)
        request_parse_http(&attempt->request, ask->method, ask->target,
                           ask->has_body || ask->upgrade);
    else
        request_parse(&attempt->request, "net.connect", &ask->target, 1, run->launch->cwd,
                      run->launch->home);
    attempt->request.fetches = ask->fetches;
    attempt->on_settled = on_settled;
    attempt->on_waiting = on_waiting;
    if (ask->kind == PORTERO__ASK__KIND__NAME) {
        take_name(flow, ask->target);
        return true;
    }
    flow->may_chain = ask->kind != PORTERO__ASK__KIND__TUNNEL;
    attempt_decide(attempt);
    if (ask->objection)
        take_objection(attempt, ask);
    net_refuse_own(attempt);

    if (is_request) {
        take_request(flow, ask);
    } else if (ask->kind == PORTERO__ASK__KIND__CONNECT && !ask->objection && inspect(flow)) {
        flow_free(flow);
    } else {
        secrets_screen(attempt);
        attempt_submit(attempt);
    }
    return true;
}
