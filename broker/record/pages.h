/* Whether LMDB's data file is safe to map. LMDB trusts the file's length and its two meta pages,
 * and dies of SIGBUS where they lie, so they are first read here with pread(). */
#pragma once

#include "proto/base.h"

struct pages {
    uint64_t commit;   /* the last transaction's id; 0 if there was none */
    bool ends_in_hole; /* its last pages are free and were never written */
    size_t length;     /* of all its pages */
};

/* Returns NULL, or what is wrong with the file. */
const char *pages_check(int fd, struct pages *pages);

#define LMDB_MAGIC 0xbeefc0de /* in each meta page, and at the start of the lock file */
