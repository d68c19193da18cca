/* The reader of git's index, versions 2 to 4. An agent may have written it, so only a confined
 * worker calls this. */
#pragma once

#include "proto/buf.h"

typedef void gitindex_found(const char *name, uint32_t size, void *context);

/* Reports each entry, with the size that its file had. Returns false if the list is not whole: the
 * index is damaged, or split. */
bool gitindex_parse(const struct buf *index, gitindex_found *found, void *context);
