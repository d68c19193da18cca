/* Recognising the two POSTs with which git and Git LFS only read. The whole body must follow their
 * grammar, so that no other content passes for one. Pure; everything comes from the capsule. */
#pragma once

#include "proto/buf.h"

enum {
    GIT_FETCH_MAX_BODY = 1024 * 1024
};

struct git_fetch {
    const char *method, *path, *query; /* the last may be NULL */
    const char *type, *encoding;       /* Content-Type and Content-Encoding, or NULL */
};

/* With `body` NULL, whether it may be one as far as the head can tell. */
bool git_fetch_is_one(const struct git_fetch *head, const struct buf *body);
