/* What left, for its result: always the size and the hash, and under `keep` the content. */
#pragma once

#include "broker/core/core.h"

/* Adds a blob for a record to come, unless the run has kept too much or the store is behind. */
bool keep_blob(ProtobufCBinaryData content, struct blob *blob);

/* attempt_result() for something that carried a body out. If the result has the body's size and
 * hash already, `body` may be its start. */
void sent_result(const struct attempt *attempt, Portero__Result result, ProtobufCBinaryData body);
