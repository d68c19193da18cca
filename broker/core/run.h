/* One run, as its broker holds it. Everything in the broker happens on one event loop. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "broker/policy/decide.h"

enum {
    RUN_ID_LENGTH = 16
};

struct run {
    char id[RUN_ID_LENGTH + 1];
    struct event_base *base;
    const Portero__Launch *launch;
    struct grant *grant;
    struct run_state state;
    int64_t began_ns; /* by the clock that stamps files */
    uid_t caller;
    bool system; /* started by the daemon: the state folder is not the caller's */
    char *state_path;
    int state_folder;

    struct channel *to_caller;
    struct launcher *launcher;
    struct capsule *agent;
    LIST_HEAD(, capsule) capsules;
    struct journal *journal;
    struct summary *summary;
    struct attempts *attempts;
    struct repeats *repeats;
    struct cutting *cutting;
    uint32_t capsules_started;

    /* Each part's own state. */
    struct approvals *approvals;
    struct operator_socket *operator_socket;
    struct sources *sources;
    struct secrets *secrets;
    struct web *web;
    struct mail *mail;
    struct jails *jails;
    struct databases *databases;
    struct servers *servers;
    struct drops *drops;

    bool ending;
    int status;
    char *error;
};

/* Why what is open must be cut. */
enum cut {
    CUT_REVOKED, /* run->state says which tools */
    CUT_PRIVATE, /* the private mark was set */
};

/* A part of the broker with a life of its own; parts.c lists them. Any member may be NULL. */
struct part {
    /* Before the agent's capsule and the lockdown. Every run pays for it, so do little. */
    int (*start)(struct run *run, struct fault *fault);
    /* A capsule or jail is about to be launched: add to its environment or files. */
    int (*prepare)(struct capsule *capsule, struct fault *fault);
    /* Its doors exist and its command is about to run; it has ended. */
    void (*capsule_up)(struct capsule *capsule);
    void (*capsule_down)(struct capsule *capsule);
    /* End what may not go on, and call run_cut_done() once it has ended. */
    void (*cut)(struct run *run, enum cut why);
    /* The agent is gone: wind down, and return true while there is still something to wait for.
     * Called again after each turn of the loop, for 15 seconds at most. */
    bool (*finish)(struct run *run);
};

/* Cuts, then calls `done` (which may be NULL) when every part has confirmed. */
void run_cut(struct run *run, enum cut why, void (*done)(void *context), void *context);
void run_cut_done(struct run *run);

/* Records it, stops new handouts, cuts connections and detaches mounts. NULL means every tool.
 * Fails if a mount could not be taken back; the rest is done all the same. */
int run_revoke(struct run *run, const char *tool, const char *by, struct fault *fault);

/* Kills the capsule and ends the run with this status. `error` may be NULL. */
void run_end(struct run *run, int status, const char *error);

void run_notice(struct run *run, const char *format, ...) PRINTF(2, 3); /* to the caller's stderr */
void run_status_line(struct run *run, const char *json);                /* to --status-fd */

/* Calls `function` from the loop, in its next turn. */
void run_later(struct run *run, event_callback_fn function, void *argument);

/* event_new() and event_add() in one. `milliseconds` is 0 for no timeout. */
struct event *run_watch(struct run *run, int fd, short what, event_callback_fn function,
                        void *argument, uint64_t milliseconds) NEVER_NULL;

/* Frees the event, and closes its descriptor. */
void run_unwatch(struct event *event);

/* What a `portero` command needs after its name to reach this run's store. */
static inline const char *run_flag(const struct run *run)
{
    return run->system ? " --system" : "";
}
