/* The proxy's own state. A session is one connection from a capsule; an exchange is the request or
 * tunnel that it has in hand. Nothing leaves for a server without the broker's verdict. */
#pragma once

#include <sys/queue.h>

#include "broker/shared/batch.h"
#include "broker/shared/url.h"
#include "broker/workers/proxy/chain.h"
#include "broker/workers/proxy/inbound.h"
#include "broker/workers/proxy/leak_stream.h"
#include "broker/workers/proxy/outbound.h"
#include "broker/workers/proxy/page.h"
#include "broker/workers/proxy/peers.h"
#include "broker/workers/proxy/tap.h"
#include "broker/workers/proxy/upstream.h"

enum {
    MAX_SESSIONS = 4096
};

struct proxy {
    struct event_base *base;
    struct batch broker;
    struct resolver *resolver;
    struct tls *tls;
    struct chain *chain;
    struct leak_rules *rules;
    LIST_HEAD(, listener) listeners;
    LIST_HEAD(, name_server) name_servers;
    struct socket_tables socket_tables;
    struct session *sessions[MAX_SESSIONS];
    size_t session_count, session_limit;
    uint64_t asked;
    size_t memory; /* bytes in the buffers of all sessions */
    bool finishing, has_cut_for_memory;
    void (*on_session_end)(struct proxy *proxy);
};

enum phase {
    PHASE_SNIFF,   /* TLS or plain HTTP comes next */
    PHASE_HEAD,    /* between requests, or within a head */
    PHASE_GATHER,  /* reading the body ahead of the decision */
    PHASE_ASK,     /* waiting for the verdict */
    PHASE_DIAL,    /* permitted; the server is not ready yet */
    PHASE_FORWARD, /* the request goes out, the reply comes in */
    PHASE_RELAY,   /* an opaque stream */
    PHASE_CLOSING, /* the last reply is going out */
    PHASE_CLOSED,
};

struct exchange {
    uint64_t id; /* 0 unless the broker expects to hear that it is done */
    Portero__Ask__Kind kind;
    char *target;
    struct url url;
    struct http_message request, reply;
    bool upgrade;

    struct buf body; /* what was gathered */
    Portero__Findings *findings;
    bool previewed, show, with_person, continued, keyless;

    struct buf head; /* as it goes to the server */
    bool reused, sent, sending_chunks, sent_all;
    struct leak_stream leaks;
    char *leak;
    struct sent carried;
    struct tap *tap; /* if it goes to a model */

    struct inbound *inbound; /* if it got a credential */
    bool snapshot, replying, replying_chunks, corrupt;
    struct page page;
    uint64_t bytes;
};

struct session {
    struct proxy *proxy;
    size_t slot;
    uint32_t capsule;
    enum phase phase;
    struct stream client;
    struct upstream *upstream;
    struct exchange exchange;
    struct event *again, *deadline, *recheck;
    size_t memory; /* its share of proxy->memory */

    enum via {
        VIA_PROXY,   /* requests name their whole URL */
        VIA_PASS,    /* the same, or else they go to `origin` */
        VIA_CONNECT, /* inside a CONNECT to `origin` */
        VIA_WEB,     /* requests name their host; `origin` is the listener's address */
        VIA_TUNNEL,  /* no HTTP at all; a listener stands for one target */
        VIA_JOIN,    /* no HTTP at all; the broker began it */
    } via;
    struct url origin;
    uint64_t ticket;

    bool capsule_ended;
    bool client_closed;       /* no program holds the other end any more */
    unsigned stalled_seconds; /* since then, without a byte relayed */

    bool unrecorded_connect; /* to a host outside the grant, with no request yet */
    bool held;               /* the client gets no more until the broker has been sent its page */
    bool broke_off;          /* the last reply is incomplete */
};

/* session.c. Sessions are freed only by session_advance(), so call that last. */
struct session *session_new(struct proxy *proxy, uint32_t capsule, enum via via, int fd);
void session_advance(void *session);
void session_take_verdict(struct session *session, const Portero__Verdict *verdict, int far);
struct session *session_find(struct proxy *proxy, uint64_t id);
void session_set_deadline(struct session *session, int seconds);
void session_cut(struct session *session, const char *why);
struct waker session_waker(struct session *session);
bool session_read_ahead(struct session *session); /* so that a client that leaves is noticed */

/* memory.c */
bool memory_is_short(const struct proxy *proxy);
size_t memory_window(const struct session *session); /* the most to read at once */
void memory_count(struct session *session); /* after a step; may cut it, or cut and free others */
void memory_trim(struct session *session);  /* before it waits */

/* exchange.c: what the broker and the client are told. */
uint64_t proxy_new_id(struct proxy *proxy, size_t slot); /* for a question; it names the slot */
void exchange_ask(struct session *session, Portero__Ask *ask);
void exchange_ask_tunnel(struct session *session, Portero__Ask__Kind kind, const char *target);
void exchange_object(struct session *session, Portero__Ask__Objection objection,
                     const char *detail);
void exchange_report(struct session *session, Portero__Progress *progress);
void exchange_report_done(struct session *session, const char *error); /* NULL: it went well */
void exchange_refuse(struct session *session, const Portero__Verdict *verdict);
void exchange_fail(struct session *session, const char *error);
void exchange_next(struct session *session, bool keep_alive);
void exchange_add_connection(const struct session *session, struct buf *head, bool keep_alive);
void exchange_free(struct session *session);

/* A phase's step returns whether anything changed. request.c: */
bool request_read_head(struct session *session);
bool request_gather(struct session *session);
void request_build_head(struct session *session, const Portero__Verdict *verdict);

/* forward.c: */
void forward_begin(struct session *session, const Portero__Verdict *verdict);
void forward_send(struct session *session);
bool forward_step(struct session *session);
