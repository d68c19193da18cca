/* All that tools and observers may use of the core. They can read the run and an attempt's
 * decision, and can refuse; only the core permits. One broker serves one run, on one event loop,
 * so a part keeps its own state in its own file. docs/architecture.md shows how it fits together.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "broker/policy/decide.h"
#include "broker/shared/worker.h"
#include "proto/blob.h"
#include "proto/buf.h"
#include "proto/init.pb-c.h"
#include "proto/launcher.pb-c.h"
#include "proto/record.pb-c.h"
#include "proto/recorder.pb-c.h"
#include "proto/wire.h"
#include "proto/worker_conversation.pb-c.h"

/* The run. */

enum {
    RUN_ID_LENGTH = 16
};

struct run {
    char id[RUN_ID_LENGTH + 1];
    struct event_base *base;
    const Portero__Launch *launch;
    const Portero__Ready *ready; /* what the launcher found */
    const struct grant *grant;
    const struct run_state *state;
    uid_t caller;
    char *requester; /* the name of that account, or else its number */
    bool system;     /* started by the daemon: the state folder is not the caller's */
    bool ending;
    const char *state_path;
    int state_folder;
};

/* Kills the capsule and ends the run with this status. `error` may be NULL. */
void run_end(int status, const char *error);
void run_notice(const char *format, ...) PRINTF(1, 2); /* to the caller's stderr */
void run_note(Portero__Note *note);                    /* for the closing summary */

/* event_new() and event_add() in one. `milliseconds` is 0 for no timeout. */
struct event *run_watch(int fd, short what, event_callback_fn function, void *argument,
                        uint64_t milliseconds) NEVER_NULL;
void run_unwatch(struct event *event); /* also closes its descriptor */
void run_set_timer(struct event *timer, uint64_t milliseconds);

/* A revocation is confirmed, and private data handed over, only when no cut is under way. */
void cut_begin(void);
void cut_done(void);

/* Whose rights paths are opened with. The broker has no capability on the host, only a choice of
 * ids. The caller's and the capsule's differ only under root. */
enum rights {
    RIGHTS_OWN,
    RIGHTS_CALLER,
    RIGHTS_CAPSULE,
    RIGHTS_READER, /* the capsule's, for reading a scope: under root, the group need not change */
};
void rights_use(enum rights rights);

/* For a part's `start`: a file or folder that it will open after the lockdown. The path is
 * absolute, or in the state folder. One that does not exist by then stays out of reach. */
void confine_allow(const char *path, bool writable);

/* Capsules: the agent's own, sub-agents and jails. */

/* A socket inside a capsule, on which the proxy accepts directly. */
struct listener {
    int kind;      /* the network's to define */
    char *address; /* an IP address, or a path */
    uint16_t port;
    char *target; /* what it stands in for: HOST:PORT, unix:PATH or "" */
    int socket;
};

struct capsule {
    const struct run *run;
    uint32_t id; /* never reused in a run */
    const struct grant *grant;
    const struct grant_entry *jail_of; /* NULL for an agent's */
    uint32_t number; /* as launcher.proto counts them; 0 for the run's own agent */
    bool ended;      /* only a reference keeps it, and all below is gone */

    /* A part's `prepare` may add to these. */
    struct list placeholders; /* of secrets: a variable's name, then its value */
    char *authority;          /* the CA's certificate, borrowed */

    /* Once it is up; -1 where it has none. */
    struct listener *listeners;
    size_t listener_count;
    int socket_table;  /* a sock_diag socket of its network */
    int calls;         /* the listening broker socket, which mediate/calls takes */
    int notifications; /* the seccomp listener, which the witness takes */

    struct capsule_owner {
        /* The command is starting. The owner takes the far ends of stdin, stdout and stderr. */
        void (*on_start)(struct capsule *capsule, int streams[3]);
        /* Exactly once. `error` is NULL unless the command never ran. */
        void (*on_exit)(struct capsule *capsule, int status, const char *error);
        void *context;
        void (*on_stop)(struct capsule *capsule); /* optional: the command was suspended */
        Portero__Streams *streams;                /* NULL for three pipes */
    } owner;

    struct capsule_private *private;
};

/* A fresh jail under `entry->jail`, where `entry` is an agent's. */
struct capsule *capsule_start_jail(const struct grant_entry *entry, const struct list *argv,
                                   const char *cwd, struct capsule_owner owner,
                                   struct fault *fault);
struct capsule *capsule_start_agent(const struct grant *grant, const struct list *argv,
                                    struct capsule_owner owner, struct fault *fault);
void capsule_signal(struct capsule *capsule, int number);
void capsule_name_in(Portero__Record *record, const struct capsule *capsule);
void capsule_kill(struct capsule *capsule); /* `on_exit` follows from the loop, with status 137 */
struct capsule *capsule_ref(struct capsule *capsule);
void capsule_unref(struct capsule *capsule);

/* Connects to a port on the capsule's loopback. `done` takes the socket, or gets -1. */
void capsule_dial(struct capsule *capsule, uint16_t port, void (*done)(void *context, int socket),
                  void *context);

/* Workers. Each function returns the broker's end of a socket at once. If the worker cannot start,
 * that shows as end of file, and closing the socket tells it to exit. */

int worker_start(enum worker_role role, struct fault *fault);
int worker_start_on_database(const struct database *database, bool writable, struct fault *fault);
int worker_start_vault(const char *secret_name, struct fault *fault); /* by `portero run` */

/* For a part's `start`: portero-ROLE as a child. It gets `first`, with `fd` unless that is -1. */
int role_start(const char *role, const ProtobufCMessage *first, int fd, pid_t *pid,
               struct fault *fault);

/* Files, as a capsule sees them. The broker never opens a scope by its host path: only through the
 * masked trees that the launcher hands it, and never through a link. */

enum {
    FILES_BY_MOUNT = 1,  /* only what the capsule's own programs see */
    FILES_NO_FOLLOW = 2, /* a link at the end stays */
    FILES_WRITABLE = 4,
    FILES_EXACTLY = 8, /* a tree rooted at the path, and not at its scope */
    FILES_TO_HAND_OUT = 16,
};

struct resolved {
    char *path; /* clean, and without links as far as it exists */
    int fd;     /* O_PATH; -1 if it does not exist or cannot be reached */
    int error;  /* why not */
    struct stat status;
    const char *lacks_tree; /* a scope on the way: files_fetch() it, and resolve again */
};

void files_resolve(const struct capsule *capsule, const char *absolute, unsigned how,
                   struct resolved *resolved);
void resolved_free(struct resolved *resolved);
#define AUTO_RESOLVED __attribute__((cleanup(resolved_free)))

/* The deepest scope, runtime folder or added path that holds a resolved path, or NULL. */
const char *files_root_of(const struct capsule *capsule, const char *path);

/* Gets the tree that holds `path`; `done` may come at once, and its `fault` is NULL on success. One
 * to hand out is asked of the launcher each time, as an earlier one may have lost a mask. */
void files_fetch(const struct capsule *capsule, const char *path, unsigned how,
                 void (*done)(void *context, const struct fault *fault), void *context);

/* Opens a resolved file or folder in its tree. With O_CREAT, missing folders are made. */
int files_open(const struct capsule *capsule, const char *path, unsigned how, int flags,
               struct fault *fault);
int files_read(const struct capsule *capsule, const struct resolved *at); /* a mounted file */

/* The kernel names a file in a handed-out tree from that tree's root. This finds the host path of
 * such a name, given the file's identity; NULL if it is in none of them. */
char *files_locate(const char *name, const struct stat *identity);

/* In a stage: a socket that closes once these folders can be renamed, or -1. */
int files_prepare_rename(const struct capsule *capsule, const struct list *folders);
typedef void launcher_done(void *context, const Portero__FromLauncher *answer, struct wire_fds *fds,
                           const struct fault *fault);
void files_ask_for_git(const struct capsule *capsule, Portero__GitCall *order, launcher_done *done,
                       void *context);
void grant_load_delegated(Portero__Delegate *order, launcher_done *done, void *context);

/* Attempts: the one path of every request. Decide, find what led to it, ask a person if need be,
 * record, and only then act. */

struct attempt {
    /* Set by its owner, after attempt_init(). */
    struct request request;
    Portero__Record__Via via;
    char *exe;
    const char *op;      /* optional, and a constant: what is done to a file */
    char *from;          /* optional: what a rename moves or a link shares, with keys masked */
    bool probe;          /* a routine look for an optional file */
    bool watched;        /* only the witness stands behind the outcome */
    bool is_turn;        /* a request to a model */
    size_t target_limit; /* how much of the target a record keeps; 0 for the usual amount */
    ProtobufCBinaryData delegated; /* for the record of an agent.run; borrowed */
    /* Optional: adds the JSON members that a person must see beside tool, arg and target. */
    void (*describe)(struct attempt *attempt, struct buf *json);
    /* Optional: it is on record as pending, and now waits. */
    void (*on_waiting)(struct attempt *attempt);
    /* Exactly once, from the loop; the owner may then free it. Act only if attempt_may_act(). */
    void (*on_settled)(struct attempt *attempt);
    /* Optional, at most once: it was allowed to act, and now must end. */
    void (*on_cut)(struct attempt *attempt, enum cut why);

    const struct run *run;
    struct capsule *capsule; /* which may have ended */
    uint64_t number;         /* in the run, from 1 */
    int64_t time_ns;
    const struct decision *decision;
    struct attempt_private *private;
};

void attempt_init(struct attempt *attempt, struct capsule *capsule);
void attempt_free(struct attempt *attempt); /* not between attempt_submit() and `on_settled` */

/* Decides without recording, so that the owner can prepare, or add a refusal of its own. */
const struct decision *attempt_decide(struct attempt *attempt);
void attempt_refuse(struct attempt *attempt, Outcome outcome, const char *rule, const char *advice);
bool attempt_is_refused(const struct attempt *attempt);

/* One that already has a record, and was then refused, gets a second that points to the first. */
void attempt_submit(struct attempt *attempt);
void attempt_follows(struct attempt *attempt,
                     const struct attempt *earlier); /* the same, for two */

/* In its place, for allowed calls that the witness let through, which go into a series. */
Portero__Record attempt_record(const struct attempt *attempt); /* it points into the attempt */
uint64_t attempt_next_number(void);

/* In the place of attempt_submit(): goes on under the record of `earlier`, if that permitted the
 * same request of the same capsule and nothing has changed since. */
bool attempt_redeem(struct attempt *attempt, const struct attempt *earlier);

/* Whoever asked has left. A question to a person is withdrawn; `on_settled` still comes. */
void attempt_abandon(struct attempt *attempt);

bool attempt_may_act(const struct attempt *attempt); /* permitted, on disk, and not cut since */
bool attempt_is_unrecorded(const struct attempt *attempt);
uint64_t attempt_seq(const struct attempt *attempt);
uint64_t attempt_first_seq(const struct attempt *attempt); /* before any answer to it */
void attempt_result(const struct attempt *attempt, const Portero__Result *result);

/* For one that may not act: what was refused, by which rule, and how to grant it. */
char *attempt_explain(const struct attempt *attempt);

/* Records other than decisions. They follow within 100 ms, or a `gap` record counts them. */

/* `fault` is NULL if the record is on disk. Called from the loop, in the order added. */
typedef void journal_done(void *context, uint64_t seq, const struct fault *fault);

void journal_note(const Portero__Record *record);
/* Its texts are masked in place, and must be short. `done` gets the first record's seq. */
void journal_note_series(const Portero__Record *common, Portero__Series *series, journal_done *done,
                         void *context);
void journal_drop(void);                    /* counts a record that is not even tried */
void journal_blob(const struct blob *blob); /* copied; it is committed with the next record */
bool journal_is_congested(void);            /* the store is behind: add only what cannot wait */
void journal_sync_folders(int folders[2]);  /* before any later record, and off the loop */

/* What the core needs from the layers above it. broker/main/tables.c provides it. */

/* A part of the broker with a life of its own. Any member may be NULL. */
struct part {
    /* Before the agent's capsule and the lockdown. Every run pays for it, so do little. */
    int (*start)(const struct run *run, struct fault *fault);
    int (*prepare)(struct capsule *capsule, struct fault *fault); /* it is about to be launched */
    void (*capsule_up)(struct capsule *capsule);                  /* its command is about to run */
    void (*capsule_down)(struct capsule *capsule);
    /* After a revocation or the private mark, once each attempt that must end has been told. */
    void (*narrowed)(void);
    /* The agent is gone: wind down, and return true while there is still something to wait for.
     * Called again after each turn of the loop, for 15 seconds at most. */
    bool (*finish)(void);
    void (*report)(Portero__Ended *ended); /* adds to what the caller is told at the end */
};

/* Best first, and valid during the call alone. `excerpt` is the passage of the first. */
typedef void triggers_found(void *context, Portero__Trigger *const *triggers, size_t count,
                            const char *excerpt);

struct repeat_key {
    uint8_t bytes[16];
};

struct services {
    /* Overwrites stored secrets with '*'; with `formats`, well-known kinds of key too. */
    void (*mask)(void *bytes, size_t length, bool formats);
    int (*open_marks)(struct fault *fault); /* for a worker, to do the same */
    /* What the run has read, and which of it led to a request; see observe/sources.h. */
    void (*add_file)(const struct attempt *attempt, int fd);
    void (*add_source)(const struct attempt *attempt, const char *name, const char *media_type,
                       const void *bytes, size_t length);
    void (*add_input)(const Portero__Input *input);
    void (*add_part)(const Portero__NewPart *part);
    void (*sync_parts)(void (*done)(void)); /* see mediate/net/net.h */
    void (*note_attempt)(const struct attempt *attempt, bool is_repeat);
    void (*attribute)(const struct attempt *attempt, triggers_found *found, void *context);
    /* See observe/repeats.h and observe/summary.h. */
    bool (*count_repeat)(const Portero__Record *attempt, bool is_like_last, struct repeat_key *key,
                         uint64_t *seq);
    void (*repeat_recorded)(const struct repeat_key *key, uint64_t seq);
    void (*note_refusal)(const struct attempt *attempt);
    void (*note_appeared)(const char *path);
    /* Whether a host that is being added needs a new listener; then that it has come. */
    bool (*plan_listener)(const struct capsule *agent, const struct request *request,
                          Portero__Listener *listener);
    void (*add_listener)(struct capsule *agent);
    char *(*name_at)(const struct capsule *capsule, const char *address); /* NULL if it is shared */
    /* Before the broker writes a file; see observe/backup.h. `done` may come at once. */
    void (*back_up)(const struct capsule *capsule, const char *path, void (*done)(void *context),
                    void *context);
    /* Before an attempt or a change of the run's state: the witness records what it let through. */
    void (*catch_up)(void);
    /* The program of a capsule's process, from the loop. `done` takes it; it may be NULL. */
    void (*identify)(pid_t pid, void (*done)(void *context, char *exe), void *context);
};

extern const struct part *const parts[]; /* ends with NULL */
extern const struct services services;
