/* The approvers' own tokens. Each is a file in tokens/ of the state folder, named by the token's
 * SHA-256, so the token itself is kept nowhere. `state` is the open state folder. */
#pragma once

#include "proto/fault.h"
#include "proto/serve.pb-c.h"
#include "proto/wire.h"

/* Whose token this is, for AUTO_MESSAGE; or NULL. It looks anew each time. */
Portero__Approver *approver_find(int state, ProtobufCBinaryData offered);

/* Makes a token, and appends it to `token`. */
int approver_add(int state, Portero__Approver *approver, struct buf *token, struct fault *fault);
int approver_remove(int state, const char *name, struct fault *fault);

struct approvers {
    Portero__Approver **items; /* by name */
    size_t count;
};

int approvers_list(int state, struct approvers *approvers, struct fault *fault);
void approvers_free(struct approvers *approvers);
#define AUTO_APPROVERS __attribute__((cleanup(approvers_free)))
