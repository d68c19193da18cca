/* web.get and web.request as calls. Each hands out a Unix socket that ends at the proxy; a TCP
 * socket would carry the host's network with it. */
#include <sys/socket.h>

#include "broker/mediate/net/web.h"

static uint64_t issue_ticket(const struct attempt *attempt)
{
    struct web *web = attempt->run->web;
    uint64_t id = web_new_id(attempt->run);
    struct ticket *ticket = &web->tickets[id % KEPT_TICKETS];

    free(ticket->target);
    *ticket = (struct ticket){
        .id = id,
        .seq = attempt->seq,
        .capsule_id = attempt->capsule_id,
        .target = xstrdup(attempt->request.target),
        .approved = attempt->decision.outcome == OUTCOME_APPROVED,
    };
    return id;
}

static void hand_out(struct call *call, uint64_t ticket)
{
    struct run *run = call->attempt.run;
    AUTO_FREE char *url = url_text(&call->attempt.request.url);
    Portero__ProxyPass pass = PORTERO__PROXY_PASS__INIT;
    Portero__ToProxy message = PORTERO__TO_PROXY__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    struct fault fault;
    int ends[2];

    if (!web_guest(run, call->attempt.capsule_id)) {
        call_fail(call, ESRCH, "the capsule has ended");
        return;
    }
    if (web_need_proxy(run, &fault) < 0) {
        call_fail(call, EIO, "%s", fault.text);
        return;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        call_fail(call, errno, "cannot make a socket: %s", strerror(errno));
        return;
    }
    pass.capsule = call->attempt.capsule_id;
    pass.url = url;
    pass.ticket = ticket;
    message.body_case = PORTERO__TO_PROXY__BODY_PASS;
    message.pass = &pass;
    web_send(run, &message, &ends[0], 1);
    reply.handle = PORTERO__REPLY__HANDLE__PROXY;
    reply.data = wire_bytes(url);
    call_finish(call, &reply, &ends[1], 1);
    close(ends[0]);
    close(ends[1]);
}

static void act_get(struct call *call)
{
    hand_out(call, issue_ticket(&call->attempt));
}

static void act_request(struct call *call)
{
    hand_out(call, 0);
}

const struct handler web_get_handler = {.prepare = net_prepare, .act = act_get};
const struct handler web_request_handler = {
    .prepare = net_prepare, .act = act_request, .decided_later = true};
