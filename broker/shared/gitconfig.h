/* Reading git's configuration files, without running git in a folder that an agent has had. */
#pragma once

#include "proto/buf.h"

struct gitconfig_reader {
    const char *home;
    /* Conditional includes are followed for this repository; all of them if it is NULL. */
    const char *git_folder;
    /* `key` is section.name in lower case, without any subsection. An included file, present or
     * not, comes as "include.path" with its absolute path. */
    void (*on_value)(const char *key, const char *value, void *context);
    void *context;
};

/* A file that is missing or unreadable has no values. */
void gitconfig_read(const struct gitconfig_reader *reader, const char *path);

/* The same for a text, whose includes are reported but not opened. */
void gitconfig_parse(const struct gitconfig_reader *reader, const char *text);

/* Appends a value, quoted. */
void gitconfig_quote(struct buf *out, const char *value);
