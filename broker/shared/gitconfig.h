/* The parser of git's configuration files. An agent may have written them, so only a confined
 * worker calls it; see gitconfig_worker.h. */
#pragma once

#include "proto/buf.h"

struct gitconfig_reader {
    const char *path, *home; /* an include is relative to these */
    /* Conditional includes are reported for this repository; all of them if it is NULL. */
    const char *git_folder;
    /* `key` is section.name in lower case, without any subsection. An include comes as
     * "include.path" with its absolute path, and is not opened. */
    void (*on_value)(const char *key, const char *value, void *context);
    void *context;
};

void gitconfig_parse(const struct gitconfig_reader *reader, const char *text);
