/* Words for a watched call, which the filter, the tracer and the broker share. */
#pragma once

#include "proto/worker_backup.pb-c.h"

#define LOADER_CACHE "/etc/ld.so.cache" /* the first file that a program opens */

typedef Portero__Touch__Kind TouchKind;
#define TOUCH(name) PORTERO__TOUCH__KIND__##name

enum use {
    USE_LOOK,
    USE_READ,
    USE_WRITE,  /* a file that must exist */
    USE_CREATE, /* an open that may create */
    USE_NAME,   /* makes or replaces the name itself */
    USE_MAKE_FOLDER,
    USE_REMOVE,
    USE_SOURCE, /* of a rename or a hard link, which must not take it out from under a guard */
};

enum op {
    OP_BY_USE, /* it depends on the flags, and on whether the file exists */
    OP_LINK,
    OP_SYMLINK,
    OP_RENAME,
    OP_MKDIR,
    OP_REMOVE,
    OP_COUNT,
};
