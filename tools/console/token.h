/* The console's bearer token: one line in a file that only the state folder's owner can read. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "proto/buf.h"
#include "proto/fault.h"

#define TOKEN_FILE "token"

/* Fills `token`. fault->code is ENOENT if there is no file. */
int token_load(int state, struct buf *token, struct fault *fault);

/* The same, first making the file if there is none. */
int token_ensure(int state, struct buf *token, struct fault *fault);

/* Reads the file anew each time, so that replacing it takes effect at once. */
bool token_matches(int state, ProtobufCBinaryData offered);
