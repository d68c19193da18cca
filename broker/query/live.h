/* Reaching live runs from outside: the commands, the console and the daemon all come through here.
 * Calls block, but never for long, even on a suspended broker.
 *
 * A fault's `code` is ENOENT (no such live run, or no such question any more), ESTALE (the hash is
 * not that request's), EPERM (this person may not), EINVAL, or ETIMEDOUT (the run is silent).
 * An answer or a revocation returns 1 if it was taken and its record still waits for the store. */
#pragma once

#include "broker/shared/operator_address.h"
#include "proto/buf.h"
#include "proto/fault.h"
#include "proto/operator.pb-c.h"

struct operator_client {
    const char *state_path;
    const char *via;               /* optional: "console" */
    Portero__Person *on_behalf_of; /* optional: the daemon's caller */
    const char *approver;          /* optional: the name of the person for whom it acts */
};

/* Adds the ids of the runs whose broker is alive. Waits for none, and changes nothing. */
void operator_live_runs(const char *state_path, struct list *runs);

struct questions {
    Portero__Question **items; /* oldest first */
    size_t count;
    struct list silent; /* live runs that did not answer in time, or refused to */
    Portero__OperatorReply **replies;
    size_t reply_count;
};

/* What waits in every live run, or with `id` only that question. `brief` leaves out `request`. */
void operator_list(const struct operator_client *client, const char *id, bool brief,
                   struct questions *questions);
void questions_free(struct questions *questions);
#define AUTO_QUESTIONS __attribute__((cleanup(questions_free)))

/* `sha256` is the hash that the person saw, in hex; NULL stands for whichever `id` was given to.
 * `reason` may be NULL. */
int operator_answer(const struct operator_client *client, const char *id, const char *sha256,
                    bool approve, const char *reason, struct fault *fault);

/* `tool` NULL means every tool. */
int operator_revoke(const struct operator_client *client, const char *run, const char *tool,
                    struct fault *fault);
int operator_stop(const struct operator_client *client, const char *run, struct fault *fault);

/* Fails with EEXIST if the run may do that already, and with EACCES and the rule if a rule of the
 * grant stands against it. */
int operator_allow(const struct operator_client *client, const char *run,
                   Portero__OperatorRequest__Allow *allow, struct fault *fault);

/* Returns the socket on which the command is then started and followed. */
int operator_exec(const struct operator_client *client, const char *run, char **argv, size_t count,
                  struct fault *fault);

/* The uid that started a live run. */
int operator_caller(const struct operator_client *client, const char *run, uid_t *caller,
                    struct fault *fault);

/* The members of an object of `portero approvals --json`, without its braces. */
void question_json_members(struct buf *out, const Portero__Question *question);
/* The whole object, without a line feed. */
void question_json(struct buf *out, const Portero__Question *question);
/* "injection", "suspected" or "mentioned", for a question that has a trigger. */
const char *question_basis(const Portero__Question *question);
