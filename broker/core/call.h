/* A call from a capsule's broker socket, as a tool sees it. A tool is one file in tools/ and one
 * row in parts.c. */
#pragma once

#include "broker/core/attempt.h"
#include "proto/agent.pb-c.h"

struct call {
    struct attempt attempt;
    struct buf body;
    char *cwd;
    bool append, progress;

    void *state; /* the tool's own */
    /* Optional, while the tool acts. The caller has left: stop, and still end the call. */
    void (*on_abandon)(struct call *call);
    /* Optional: the caller has taken what call_is_congested() was waiting for. */
    void (*on_drain)(struct call *call);

    struct call_inner *inner;
};

struct handler {
    /* Optional, before the decision: resolve the target, or refuse with attempt_refuse(). */
    void (*prepare)(struct call *call);
    /* Optional: see `describe` in attempt.h. */
    void (*describe)(struct call *call, struct buf *json);
    /* Optional: takes the place of attempt_submit(), and must lead to it. */
    void (*submit)(struct call *call);
    /* Optional: the call is about to be freed, whether it was refused or not. */
    void (*release)(struct call *call);
    /* It is permitted and on disk. Now or later, end it with call_finish() or call_fail(). */
    void (*act)(struct call *call);
    /* The call only opens a way to the proxy, where each request is decided and recorded. So
     * unless it is refused outright, `act` comes without a record or a question. */
    bool decided_later;
};

/* These fill in id, outcome, rule and seq. Descriptors are borrowed. `reply` may be NULL. */
void call_reply(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count);
/* The last reply. Frees the call. */
void call_finish(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count);
/* Records the failure as the attempt's result, replies with it, and frees the call. */
void call_fail(struct call *call, int error, const char *format, ...) PRINTF(3, 4);

/* Refuses what was permitted but turns out not to be, before any of it was done. Ends the call. */
void call_overturn(struct call *call, Outcome outcome, const char *rule);

/* True while replies pile up unread: hold further data until `on_drain`. */
bool call_is_congested(const struct call *call);

/* Serves a capsule's broker socket, which it takes. Closing abandons the calls that came by it. */
struct calls *calls_open(struct capsule *capsule, int listener);
void calls_close(struct calls *calls);
