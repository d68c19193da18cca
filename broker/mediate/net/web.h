/* The broker's side of the network, shared by web*.c and net*.c. The proxy says what was asked; the
 * broker parses that again, decides, records, and tells the proxy exactly where to go. */
#pragma once

#include "broker/core/call.h"
#include "broker/mediate/net/web_route.h"
#include "broker/mediate/secrets/secrets.h"
#include "broker/shared/batch.h"

enum {
    FLOW_BUCKETS = 256,
    MAX_FLOWS = 16 * 1024,
    KEPT_TICKETS = 256,
};

/* A capsule that has doors or was handed a socket. The proxy may still speak of it after its end.
 */
struct guest {
    LIST_ENTRY(guest) link;
    struct capsule identity; /* only what attempt_init() reads */
    struct event **watches;  /* one for each door, while the proxy does not have them */
    size_t watch_count;
    bool handed_over;
    bool introduced; /* to some proxy */
};

/* The record of a web.get call, which covers the first request on the socket that it handed out. */
struct ticket {
    uint64_t id, seq;
    uint32_t capsule_id;
    char *target;
    bool approved;
};

/* One request or tunnel, from the question until the proxy says that it is done. */
struct flow {
    struct attempt attempt; /* first: its callbacks find the rest from it */
    LIST_ENTRY(flow) link;
    uint64_t id;
    bool settled; /* on record, and waiting for a socket in the capsule */
    bool acting;  /* the proxy has its verdict */
    bool doomed;  /* cut before that */
    bool left;    /* the proxy, or its client, left before that */
    bool may_chain, bare, from_model, has_page;
    struct buf shown; /* headers and body as JSON members, if a person may be asked */
    struct secret_use *use;
    struct call *call; /* a net.connect call that waits for the connection */
    uint16_t port;     /* of net.listen */
    int socket;        /* for that call, or the one that net.listen accepted; else -1 */
};

struct web {
    struct buf authority; /* PEM: the certificate, then its key */
    struct batch proxy;
    int64_t started_ms;
    unsigned early_deaths, cuts_owed;
    bool told_to_finish;
    LIST_HEAD(, guest) guests;
    LIST_HEAD(, flow) flows[FLOW_BUCKETS];
    size_t flow_count;
    uint64_t last_id;
    struct ticket tickets[KEPT_TICKETS];
    struct published **published; /* net.listen */
    size_t published_count, arriving;
    struct {
        struct timeval turn; /* of the loop in which it was looked up */
        uint32_t port;
        bool is_console;
    } last_port;
};

extern const struct part web_part;
extern const struct handler web_get_handler, web_request_handler, net_connect_handler;

/* web.c */
int web_need_proxy(struct run *run, struct fault *fault);
void web_send(struct run *run, const Portero__ToProxy *message, const int *fds, size_t fd_count);
struct guest *web_guest(struct run *run, uint32_t capsule_id); /* NULL if there never was one */
uint64_t web_new_id(struct run *run);                          /* never one of the proxy's */

/* web_authority.c */
int authority_load(struct run *run, struct fault *fault);
int authority_add_trust(struct capsule *capsule, struct fault *fault);

/* web_flow.c */
struct flow *flow_new(const struct guest *guest, uint64_t id) NEVER_NULL;
struct flow *flow_find(struct run *run, uint64_t id);
void flow_free(struct flow *flow);
void flow_end(struct flow *flow, const char *error); /* notes that as its result, and frees it */
void flow_take_progress(struct run *run, const Portero__Progress *progress);
void flows_cut(struct run *run, enum cut why, Portero__ProxyCut *cut); /* the caller frees `ids` */
void flows_drop(struct run *run, const char *why);                     /* the proxy is gone */

/* web_ask.c. False if the proxy broke the protocol. */
bool web_take_ask(struct run *run, const Portero__Ask *ask);

/* net.c */
bool net_is_console_port(struct run *run, uint32_t port);
void net_refuse_own(struct attempt *attempt); /* the console, and Portero's own sockets */
void net_prepare(struct call *call);          /* the same for a call, and the leak check */
/* Fills in the verdict's route or, for a Unix socket, connects and sets *far. */
int net_find_way(struct flow *flow, Portero__Verdict *verdict, struct route *route, int *far,
                 struct fault *fault);
void net_join(struct flow *flow, Portero__Verdict *verdict, int near, int far); /* borrows both */

/* net_listen.c */
int listen_bind(struct run *run, struct fault *fault);
void listen_watch(struct run *run); /* accepts while the agent lives, and not too many wait */
