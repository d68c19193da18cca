/* The reader of git's index, versions 2 to 4. An agent may have written it, so only a confined
 * worker calls this. */
#pragma once

#include "proto/buf.h"

struct gitindex_entry {
    const char *name;
    uint32_t size;    /* as the file was when git last looked */
    uint64_t changed; /* its ctime then, in nanoseconds */
};

typedef void gitindex_found(const struct gitindex_entry *entry, void *context);

/* Reports each entry. Returns false if the list is not whole: the
 * index is damaged, or split. */
bool gitindex_parse(const struct buf *index, gitindex_found *found, void *context);
