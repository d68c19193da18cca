/* A call, as a tool's handler sees it: an attempt that came over a capsule's broker socket. */
#pragma once

#include "broker/core/core.h"
#include "proto/agent.pb-c.h"

struct call {
    struct attempt attempt; /* first: its callbacks find the call from it */
    struct buf body;
    char *cwd;
    bool append, progress;
    const Portero__Call *asked; /* during `prepare` alone */

    void *state;    /* the handler's own */
    bool body_left; /* set by the handler: the result is to tell of `body` */
    /* Optional, while it acts: stop, and end the call unless it is finished already. */
    void (*on_cancel)(struct call *call, enum cut why);
    /* Optional: the caller has taken what call_is_congested() was waiting for. */
    void (*on_drain)(struct call *call);
    void (*on_signal)(struct call *call, int number); /* optional */

    struct call_private *private;
};

/* What carries out a tool's calls. Only `act` is required. */
struct handler {
    /* Before the decision: resolve the target, or refuse. After false, call call_prepared(). */
    bool (*prepare)(struct call *call);
    void (*describe)(struct call *call, struct buf *json);
    /* Takes the place of attempt_submit(), and must lead to it. */
    void (*submit)(struct call *call);
    /* It is permitted and on disk. Now or later, end it with call_finish() or call_fail(). */
    void (*act)(struct call *call);
    /* The call is about to be freed, whether it was refused or not. */
    void (*release)(struct call *call);
    /* The call only opens a way to the proxy, where each request is decided and recorded. So
     * unless it is refused outright, `act` comes without a record or a question. */
    bool decided_later;
};

#define DECLARE_HANDLER(id, name, ...) extern const struct handler name;
TOOL_TABLE(DECLARE_HANDLER)
extern const struct handler *const handlers[TOOL_COUNT];

void call_prepared(struct call *call);
char *call_argument(const struct call *call, size_t index);      /* borrowed; "" if there is none */
void call_describe_command(struct call *call, struct buf *json); /* a handler's `describe` */

/* These fill in id, outcome, rule and seq. Descriptors are borrowed. `reply` may be NULL. The last
 * two end the call and free it; call_fail() also records the failure as its result. */
void call_reply(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count);
void call_finish(struct call *call, Portero__Reply *reply, const int *fds, size_t fd_count);
void call_fail(struct call *call, int error, const char *format, ...) PRINTF(3, 4);
/* The same for a command that has ended. `error` may be NULL. */
void call_exit(struct call *call, int status, uint64_t bytes, const char *error);

void call_result(const struct call *call, const Portero__Result *result); /* records it */

/* For a stream that outlives its call: a kept call is not freed, and can still be cut. */
void call_keep(struct call *call);
void call_release(struct call *call);

/* Refuses what was permitted but turns out not to be, before any of it was done. Ends the call. */
void call_overturn(struct call *call, Outcome outcome, const char *rule, const char *advice);

/* True while replies pile up unread: hold further data until `on_drain`. */
bool call_is_congested(const struct call *call);
