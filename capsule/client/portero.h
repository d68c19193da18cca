/* libportero: calls to the broker from inside a capsule, and runs and their record on the host.
 * The contracts are in libportero(3). Objects share nothing, so each thread may use its own. */
#ifndef PORTERO_H
#define PORTERO_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define PORTERO_FAILED (-1)  /* errno says why */
#define PORTERO_REFUSED (-2) /* errno is EACCES; the call has an outcome and a rule */

const char *portero_version(void);

/* A read-only descriptor for a granted file or folder. */
int portero_open(const char *path);

/* One call. `args` ends with NULL, and is copied. */
typedef struct portero_call portero_call;
portero_call *portero_call_new(const char *tool, const char *const *args);
void portero_call_free(portero_call *call);

/* Optional, before it is made. Bytes and descriptors are borrowed until then. */
void portero_call_set_input(portero_call *call, const void *bytes, size_t length);
void portero_call_set_input_fd(portero_call *call, int fd);
void portero_call_set_output_fds(portero_call *call, int output, int errors);
void portero_call_set_output_limit(portero_call *call, size_t bytes);
void portero_call_set_append(portero_call *call, int append);
void portero_call_set_grant(portero_call *call, const char *json); /* for agent.run */
int portero_call_add_header(portero_call *call, const char *line);
void portero_call_on_pending(portero_call *call, void (*notify)(portero_call *call, void *context),
                             void *context);

/* Make it, in one of three ways. Each waits for a person where the grant says so. */
int portero_call_perform(portero_call *call);    /* all of it; returns 0 */
int portero_call_open(portero_call *call);       /* returns the descriptor that it yields */
int portero_call_list_tools(portero_call *call); /* for a call without a tool; returns 0 */

/* What came of it. Never NULL, followed by a NUL, and valid until the call is freed. */
const char *portero_call_output(const portero_call *call, size_t *length);
const char *portero_call_errors(const portero_call *call, size_t *length);
const char *portero_call_outcome(const portero_call *call);
const char *portero_call_rule(const portero_call *call);
const char *portero_call_message(const portero_call *call);
int portero_call_status(const portero_call *call);
uint64_t portero_call_seq(const portero_call *call);

/* On the host: `portero run OPTIONS -- COMMAND`. */
typedef struct portero_run portero_run;
portero_run *portero_run_start(const char *const *options, const char *const *command,
                               const int streams[3]);
const char *portero_run_next_event(portero_run *run);
const char *portero_run_id(portero_run *run);
pid_t portero_run_pid(const portero_run *run);
int portero_run_finish(portero_run *run);

/* Answering a request that waits. `approver` and `reason` may be NULL. */
const char *portero_run_request(portero_run *run); /* its id, if that was the last event */
int portero_run_approve(portero_run *run, const char *request, const char *approver,
                        const char *reason);
int portero_run_reject(portero_run *run, const char *request, const char *approver,
                       const char *reason);
const char *portero_run_error(const portero_run *run);

/* On the host: `portero log --json OPTIONS` and `portero changes --json OPTIONS`, by line. */
typedef struct portero_query portero_query;
portero_query *portero_query_records(const char *const *options);
portero_query *portero_query_changes(const char *const *options);
const char *portero_query_next(portero_query *query);
const char *portero_query_error(const portero_query *query);
void portero_query_free(portero_query *query);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
