/* The parser of git's configuration files. An agent may have written them, so only a confined
 * worker calls it; see gitconfig_worker.h. */
#pragma once

#include "proto/buf.h"

struct gitconfig_setting {
    /* section.name in lower case. An include comes as "include.path", or as "includeif.path" if its
     * condition does not hold. Its value is then an absolute path, which is not opened. */
    const char *key;
    const char *subsection; /* "" if there is none */
    const char *value;      /* "true" if there is none */
    const char *text;       /* the name and the value as they are written, `length` bytes */
    size_t length;
};

struct gitconfig_reader {
    const char *path, *home; /* an include is relative to these */
    /* Conditional includes are reported for this repository; all of them if it is NULL. */
    const char *git_folder;
    void (*on_setting)(const struct gitconfig_setting *setting, void *context);
    void *context;
};

/* Returns false if part of the text is malformed or too long, so that git may read it otherwise. */
bool gitconfig_parse(const struct gitconfig_reader *reader, const char *text);
