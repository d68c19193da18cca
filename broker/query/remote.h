/* The system's store and live runs, through the daemon. After remote_use(), the store's reader and
 * the operator's client ask portero-query in place of a state folder. So a command's options are
 * parsed, and its files opened, by the caller's own process. */
#pragma once

#include "broker/query/bundle.h"
#include "broker/query/history.h"
#include "broker/query/live.h"
#include "broker/query/verify.h"
#include "broker/shared/daemon_socket.h"
#include "proto/daemon.pb-c.h"

void remote_use(void);
void remote_choose(bool in_use); /* for a process that deals with both stores */
bool remote_in_use(void);

/* The rest connect on first use, and end the process if portero-query cannot be had. */
const Portero__QueryReply *remote_greeting(void);
void remote_leave(void); /* for good */

/* From now on a request fails, and so does each later one, when the daemon closes the connection.
 */
void remote_survive_loss(void);
bool remote_is_lost(void);
bool remote_reconnect(void); /* false while the daemon is away */

int remote_has_tree(struct checkpoint tree, struct fault *fault);
int remote_status(struct store_status *status, struct fault *fault);
int remote_query(const struct query *query, record_visitor *visit, void *context,
                 struct fault *fault);
int remote_leaf(uint64_t seq, struct buf *out, struct fault *fault);
bool remote_blob(ProtobufCBinaryData sha256, struct buf *out);
int remote_bundle(const struct list *runs, const char *checkpoint, enum bundle_content content,
                  FILE *out, struct fault *fault);
int remote_append(Record *record, struct fault *fault); /* sets its `seq` */
int remote_verify(struct verification *verification, struct fault *fault);

void remote_live_runs(struct list *runs);
void remote_questions(Portero__OperatorRequest *request, struct questions *questions);
int remote_order(const char *run, Portero__OperatorRequest *request, uid_t *caller,
                 struct wire_fds *fds, struct fault *fault);
