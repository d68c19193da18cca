/* What the files of the core share with each other and with main(). Nothing else includes this. */
#pragma once

#include "broker/core/core.h"
#include "proto/channel.h"
#include "proto/daemon.pb-c.h"
#include "proto/operator.pb-c.h"

/* run.c */
extern struct core {
    struct run run;
    struct run_state state;
    int ruleset; /* Landlock's, until it is entered; or -1 */
    struct channel *caller;
    struct capsule *agent; /* until it has ended */
    bool start_recorded;
    size_t unsettled; /* attempts and series */
    int status;
    char *error;
} core;

#define EACH_PART(part) for (const struct part *const *(part) = parts; *(part); (part)++)

void run_later(event_callback_fn function, void *argument); /* in the loop's next turn */
void run_fail(const char *error); /* like run_end(), but even a run that has ended well fails */
void run_tell_caller(const Portero__ToCaller *message);

#define TO_CALLER(field, NAME, value) \
    WIRE_ONEOF(ToCaller, to_caller, PORTERO__TO_CALLER__BODY_##NAME, field, value)

/* lifecycle.c. Neither a failed start nor run_serve() returns. */
void run_start(int caller, int launcher, const Portero__Terms *terms);
_Noreturn void run_serve(void);

/* rights.c */
void rights_serve(uid_t caller_uid, gid_t caller_gid); /* under the daemon, first of all */
void rights_settle(void); /* gives up every capability, and keeps the ids */

/* confine.c */
void confine_enter(int capsule_root); /* before any command runs */

/* system.c: a run that the daemon started, whose caller is not trusted. */
Portero__FromCaller *system_begin(const Portero__Terms *terms, int caller, size_t max_size);
void system_record_refusal(const Portero__Terms *terms, const char *why); /* waits for the store */
int system_admit(const Portero__Terms *terms, Portero__Launch *launch, struct fault *fault);

/* launcher_link.c. Answers come from the loop, in order; `answer` is NULL exactly if `fault` is
 * not. */
void launcher_set_up(int socket, const Portero__Terms *terms);
int launcher_await_ready(int socket, struct fault *fault); /* waits, and sets the run's grant */
void launcher_ask(Portero__ToLauncher *order, launcher_done *done, void *context);
int launcher_connect(Portero__ToLauncher *order, struct fault *fault); /* with a new socket */
void launcher_close(void);

#define ORDER(field, NAME, value) \
    WIRE_ONEOF(ToLauncher, to_launcher, PORTERO__TO_LAUNCHER__BODY_##NAME, field, value)

/* How far the launcher or the recorder has got with what it was given. */
struct progress {
    uint64_t given, done;
    int64_t since_ms; /* when it began on the oldest that is not done */
};
extern struct progress launcher_progress, journal_progress;

/* journal.c */
enum urgency {
    RECORD_NOW,    /* something waits for it */
    RECORD_SOON,   /* it rides along, and is counted in a gap if it is lost */
    RECORD_INSIST, /* now, and again for as long as that fails */
};

void journal_open(int recorder); /* takes the socket */
void journal_add(const Portero__Record *record, enum urgency urgency, size_t target_limit,
                 journal_done *done, void *context);
/* None if `ref` is 0. `capsule` may be NULL. */
void journal_result(const struct capsule *capsule, uint64_t ref, const Portero__Result *result);
void journal_flush(void);
void journal_end(const Portero__Record *last, journal_done *done);
void journal_close(void);

/* worker.c. Each returns the broker's end of a new socket. */
int recorder_start(const Portero__Terms *terms, struct fault *fault);
int send_with_socket(struct channel *channel, const ProtobufCMessage *message, struct fault *fault);

/* capsule.c */
struct capsule_private {
    LIST_ENTRY(capsule_private) link;
    struct capsule *capsule;
    size_t references;
    struct list argv;
    int root, init_pidfd;
    struct channel *init;
    struct event *exit; /* once it was killed */
    STAILQ_HEAD(, dial) dials;
    bool up, commanded, started;
};

void capsule_release(struct capsule *capsule); /* lets its command run, once that is on record */
int capsule_exec(struct capsule *capsule, const struct list *argv, struct fault *fault);
void capsule_add_listener(struct capsule *capsule, const Portero__Listener *made, int socket);
void capsules_kill(bool revoked_only);
bool capsules_remain(void);

void files_forget(uint32_t capsule_number); /* files.c: closes its trees */

/* attempt.c */
struct attempt_private {
    LIST_ENTRY(attempt_private) link; /* while it can be cut */
    struct attempt *attempt;
    struct decision decision;
    uint64_t seq;
    uint64_t ref;     /* the record that its next one points to */
    char *unrecorded; /* why it could not be recorded, or NULL */
    bool overruled;   /* the decision is final */
    bool abandoned, listed, acting, counts_repeats;
    struct repeat_key repeat_key;
    struct question *question; /* from the moment that it is pending */
};

void attempt_proceed(struct attempt *attempt); /* records the decision as it stands, and goes on */
void attempt_settle(void *attempt);            /* it is on record: tells its owner */
void attempts_review(void);                    /* ends each that may no longer go on */

/* cut.c */
void cut_for_mark(void);
void cut_await(void (*done)(void *context), void *context);
bool cut_is_done(void);
void run_revoke(const char *tool, const char *by, launcher_done *detached); /* NULL: every tool */

/* widen.c. The struct and what it points to stay until `done`, whose `fault` is NULL on success. */
struct widening {
    const struct request *request;
    Portero__OperatorRequest__Allow *allow; /* NULL under `ask` */
    void (*done)(void *context, const struct fault *fault);
    void *context;
    Portero__Listener listener;
};
void run_widen(struct widening *widening);

/* question.c: an attempt while it waits for a person. */
struct question {
    LIST_ENTRY(question) link; /* until it is answered */
    struct attempt *attempt;
    struct buf frozen; /* the whole request, as a JSON object */
    uint8_t sha256[SHA256_SIZE];
    char *subject; /* equal for questions that one answer settles, or that a rejection silences */
    char *rule, *approver, *reason, *excerpt;
    Portero__Trigger *trigger;
    struct waiting *waiting; /* its place among the approvals, or NULL */
    struct widening widening;
    bool follows, answered;
};

bool question_begin(struct attempt *attempt); /* false if it now waits behind another */
void question_keep_trigger(struct question *question, const Portero__Trigger *trigger,
                           const char *excerpt);
void question_ask(struct question *question);    /* once it is on record */
void question_cancel(struct question *question); /* it is no longer asked; frees its followers */
void question_answer(struct question *question, Outcome answer); /* by its `approver`, if any */
void question_free(struct question *question);

/* approvals.c: the questions that can be answered. */
void approvals_add(struct question *question);
void approvals_withdraw(struct question *question); /* takes NULL; it expires, from the loop */
Portero__Question *approvals_next(const Portero__Question *previous); /* NULL starts and ends */
/* Returns 0, ENOENT if no such question waits, or ESTALE if `sha256` is not its hash. */
int approvals_answer(const Portero__OperatorRequest__Answer *given, const char *approver);
void approvals_expire(void);

/* operator.c, peer.c */
int operator_open(struct fault *fault);
bool operator_is_busy(void);
void operator_close(void); /* after the last record: a run with neither counts as killed */
const char *peer_objection(int socket, int live, int proof); /* NULL if it may give orders */
