/* The broker's side of the network, shared by the files of this folder. The proxy says what was
 * asked; the broker parses that again, decides, records, and tells the proxy exactly where to go.
 * docs/architecture.md shows the states of a flow. */
#pragma once

#include "broker/mediate/call.h"
#include "broker/mediate/net/route.h"
#include "broker/mediate/secrets/secrets.h"

enum {
    MAX_FLOWS = 16 * 1024,
};

/* One request or tunnel, from the question until the proxy says that it is done. */
struct flow {
    struct attempt own;      /* first: its callbacks find the flow from it */
    struct attempt *attempt; /* `own`, or that of `call` */
    struct call *call;       /* a net.connect call, kept for as long as its stream lasts */
    LIST_ENTRY(flow) link;
    uint64_t id;
    enum {
        FLOW_DECIDING,
        FLOW_DIALLING, /* net.listen: on record, and waiting for a socket in the capsule */
        FLOW_ACTING,   /* the proxy has its verdict */
    } state;
    bool left; /* the proxy, or its client, left before the verdict */
    bool may_chain, bare, has_page;
    bool shown; /* `headers` and `body` are here, for a person to see */
    struct list headers;
    struct buf body;
    struct secret_use *use;
    uint16_t port; /* of net.listen */
    int socket;    /* the one that `call` waits for, or that net.listen accepted; else -1 */
};

#define TO_PROXY(field, NAME, value) \
    WIRE_ONEOF(ToProxy, to_proxy, PORTERO__TO_PROXY__BODY_##NAME, field, value)

/* proxy.c: the proxy's life. */
int proxy_need(struct fault *fault);
void proxy_send(const Portero__ToProxy *message, const int *fds, size_t fd_count);
void proxy_add_listener(struct capsule *agent);
uint64_t proxy_new_id(void);                     /* never one of the proxy's own */
struct capsule *proxy_find_capsule(uint32_t id); /* NULL if it ended long ago */

/* listeners.c: with these, programs that know nothing of proxies reach what is granted. */
/* For the name server: the address at which `host` has listeners, or NULL. Each request or
 * connection there is then decided like any other. */
const char *listeners_find(const struct capsule *capsule, const char *host);
/* For `services`, as is proxy_add_listener(). */
bool listeners_plan(const struct capsule *agent, const struct request *request,
                    Portero__Listener *listener);
char *listeners_name_at(const struct capsule *capsule, const char *address);

/* authority.c */
int authority_load(const struct run *run, struct buf *pem, struct fault *fault);

/* flow.c. With a call, the flow goes on under that call's attempt. */
struct flow *flow_new(struct capsule *capsule, uint64_t id, struct call *call) NEVER_NULL;
struct flow *flow_find(uint64_t id);
void flow_free(struct flow *flow);
void flow_end(struct flow *flow, const char *error); /* notes that as its result, and frees it */
void flow_take_progress(const Portero__Progress *progress);
void flows_take_cuts(Portero__ProxyCut *cut); /* since the last time; the caller frees `ids` */
void flows_drop(const char *why);             /* the proxy is gone */
size_t flow_count(void);

/* ask.c. False if the proxy broke the protocol. */
bool web_take_ask(const Portero__Ask *ask);

/* transcript.c: the conversation worker. */
int transcript_begin(const struct attempt *attempt, struct fault *fault); /* a request to a model */
/* Calls `done`, perhaps at once, when all that a capsule has had from a model has been read. */
void transcript_sync(void (*done)(void)); /* one at a time */
void transcript_drop(void);    /* the proxy died, and with it the worker's way to hear anything */
bool transcript_is_open(void); /* the worker ends once the proxy has */

/* web.c. Whether the request goes on under the record of the call that got this ticket. */
bool ticket_redeem(uint64_t id, struct attempt *attempt);

/* connect.c */
bool net_is_console_port(const struct run *run, uint32_t port);
void net_refuse_own(struct attempt *attempt); /* the console, and Portero's own sockets */
bool net_prepare(struct call *call);          /* the same for a call, and the leak check */
/* Fills in the verdict's route or, for a Unix socket, connects and sets *far. */
int net_find_way(struct flow *flow, Portero__Verdict *verdict, struct route *route, int *far,
                 struct fault *fault);
void net_join(struct flow *flow, Portero__Verdict *verdict, int near, int far); /* borrows both */

/* listen.c */
int listen_bind(const struct run *run, struct fault *fault);
void listen_serve(struct capsule *capsule); /* the agent's, or NULL once that has ended */
