/* Reading git's configuration files without parsing them here. The launcher opens each file and
 * passes it to a confined child, whose answers may be as hostile as the files. */
#pragma once

#include "broker/launcher/mounts.h"

/* Forks the child. Call it before anything is received, so that the child's memory holds nothing
 * private. */
int git_settings_start(const struct mounts *mounts, struct fault *fault);

struct git_settings_reader {
    const char *home;
    /* Conditional includes are followed for this repository; all of them if it is NULL. */
    const char *git_folder;
    /* Wanted, as section.name in lower case, and ending with NULL. */
    const char *const *keys;
    /* Also gets each included file, present or not, as "include.path" with its absolute path. */
    void (*on_value)(const char *key, const char *value, void *context);
    void *context;
};

/* A file that is missing or unreadable has no values. One that is over a limit ends the
 * launcher, since the part left out could name something that must be protected. */
void git_settings_read(const struct git_settings_reader *reader, const char *path);
