/* The calls that the witness watches, for the filter that reports them and for the tracer. */
#pragma once

#include "proto/base.h"
#include "proto/witness.h"

/* The same number on every architecture, and newer than libseccomp 2.5. */
#define FCHMODAT2 452

/* Arguments are counted from 1, and 0 means "has none". */
struct watched_call {
    int number;
    enum call_effect {
        CALL_OPENS,
        CALL_CREATES, /* makes or replaces the name `path` */
        CALL_MAKES_FOLDER,
        CALL_REMOVES,
        CALL_ALTERS, /* any other change; with no `path`, to the descriptor in `folder` */
        CALL_LOOKS,
        CALL_CONNECTS,
    } effect;
    TouchKind change; /* to `path` */
    uint8_t folder, path, flags;
    uint8_t from_folder, from_path; /* what a rename moves or a link shares */
    enum op op;
};

extern const struct watched_call watched_calls[];
extern const size_t watched_call_count;

const struct watched_call *watched_call_find(int number);
