/* web.get and web.request as calls. Each hands out a Unix socket that ends at the proxy; a TCP
 * socket would carry the host's network with it. */
#include <sys/socket.h>

#include "broker/mediate/net/net.h"

enum {
    KEPT_TICKETS = 256
};

/* A web.get call, whose record covers the first request on the socket that it handed out. */
static struct ticket {
    uint64_t id;
    struct call *call;
} tickets[KEPT_TICKETS];

static uint64_t issue_ticket(struct call *call)
{
    uint64_t id = proxy_new_id();
    struct ticket *ticket = &tickets[id % KEPT_TICKETS];

    if (ticket->call)
        call_release(ticket->call);
    *ticket = (struct ticket){id, call};
    call_keep(call);
    return id;
}

bool ticket_redeem(uint64_t id, struct attempt *attempt)
{
    struct ticket *ticket = &tickets[id % KEPT_TICKETS];

    if (!ticket->call || ticket->id != id || ticket->call->attempt.capsule != attempt->capsule)
        return false;
    bool redeemed = attempt_redeem(attempt, &ticket->call->attempt);
    call_release(take_pointer(&ticket->call));
    return redeemed;
}

static void act(struct call *call)
{
    uint64_t ticket = call->attempt.request.id == TOOL_WEB_GET ? issue_ticket(call) : 0;
    AUTO_FREE char *url = url_text(&call->attempt.request.url);
    Portero__ProxyPass pass = PORTERO__PROXY_PASS__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    struct fault fault;
    int ends[2];

    if (proxy_need(&fault) < 0) {
        call_fail(call, EIO, "%s", fault.text);
        return;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        call_fail(call, errno, "cannot make a socket: %s", strerror(errno));
        return;
    }
    pass.capsule = call->attempt.capsule->id;
    pass.url = url;
    pass.ticket = ticket;
    proxy_send(TO_PROXY(pass, PASS, &pass), &ends[0], 1);
    reply.handle = PORTERO__REPLY__HANDLE__PROXY;
    reply.data = wire_bytes(url);
    call_finish(call, &reply, &ends[1], 1);
    close(ends[0]);
    close(ends[1]);
}

const struct handler web_get_handler = {.prepare = net_prepare, .act = act};
const struct handler web_request_handler = {
    .prepare = net_prepare, .act = act, .decided_later = true};
