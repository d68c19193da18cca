/* What the parts of `portero scan` share. */
#pragma once

#include <stdio.h>

#include "broker/shared/leak.h"

struct scan {
    struct leak_rules *rules;
    bool json;
    size_t found;
    bool incomplete; /* something could not be read */
};

/* Reports each leak in the next `size` bytes of `in`, or in all of it for UINT64_MAX. `commit` may
 * be NULL. False if they could not all be read. */
bool scan_stream(struct scan *scan, FILE *in, uint64_t size, const char *path, const char *commit);

/* Every commit, tag and file that any ref of the repository at `path` leads to. */
void scan_history(struct scan *scan, const char *path);

/* What a push would add to `remote`, which may be NULL; stdin is that of a pre-push hook. */
void scan_push(struct scan *scan, const char *remote);
