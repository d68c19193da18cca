/* Reaching the system daemon from the `portero` command. After desk_use(), the store's reader and
 * the operator's client ask the daemon's desk in place of a state folder. So a command's options
 * are parsed, and its files opened, by the caller's own process. */
#pragma once

#include <sys/un.h>

#include "broker/query/bundle.h"
#include "broker/query/history.h"
#include "broker/query/live.h"
#include "broker/query/verify.h"
#include "proto/daemon.pb-c.h"

#define DAEMON_SOCKET "/run/portero-daemon/daemon.sock"
#define DAEMON_SOCKET_VARIABLE "PORTERO_SYSTEM_SOCKET"
#define DESK_SUFFIX ".desk" /* after the socket for runs, it names the desk's */

int link_address(struct sockaddr_un *address, const char *path);
int link_dial(const char *path); /* -1 with errno set */

/* The socket for runs, or with DESK_SUFFIX the desk's. Ends the process unless root listens. */
int link_connect(const char *suffix);

/* The socket that callers use: the default, unless the variable names another. */
const char *link_socket_path(void);

void desk_use(void);
bool desk_in_use(void);

/* The rest connect on first use, and end the process if the desk cannot be had. */
const Portero__DeskReply *desk_greeting(void);
void desk_leave(void); /* for good */

/* From now on a request fails, and so does each later one, when the daemon closes the connection.
 */
void desk_survive_loss(void);
bool desk_is_lost(void);
bool desk_reconnect(void); /* false while the daemon is away */

int desk_has_tree(struct checkpoint tree, struct fault *fault);
int desk_status(struct store_status *status, struct fault *fault);
int desk_query(const struct query *query, record_visitor *visit, void *context,
               struct fault *fault);
int desk_leaf(uint64_t seq, struct buf *out, struct fault *fault);
bool desk_blob(ProtobufCBinaryData sha256, struct buf *out);
int desk_bundle(const char *run, const char *checkpoint, enum bundle_content content, FILE *out,
                struct fault *fault);
int desk_verify(struct verification *verification, struct fault *fault);

void desk_live_runs(struct list *runs);
void desk_questions(Portero__OperatorRequest *request, struct questions *questions);
int desk_order(const char *run, Portero__OperatorRequest *request, uid_t *caller,
               struct fault *fault);
