/* A feed's cursor: a file that says how far the feed has come, and in which history. */
#pragma once

#include "broker/query/proof.h"

struct cursor {
    char origin[sizeof(((struct verifier *)0)->name)]; /* the store's; "" in a new cursor */
    uint64_t seq;                                      /* records up to this one were sent */
    struct checkpoint tree;                            /* that they were read from; may be empty */
};

/* Trusts nothing in `text`. False if it is no cursor. */
bool cursor_parse(struct cursor *cursor, const char *text);

/* A missing or empty file is a new cursor. */
int cursor_load(struct cursor *cursor, const char *path, struct fault *fault);
int cursor_save(const struct cursor *cursor, const char *path, struct fault *fault);
