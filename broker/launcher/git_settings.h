/* Reading git's configuration files without parsing them here. The launcher opens each file and
 * passes it to a confined child, whose answers may be as hostile as the files. */
#pragma once

#include "broker/launcher/mounts.h"
#include "proto/wire.h"
#include "proto/worker_gitconfig.pb-c.h"

typedef Portero__GitconfigAnswer__Setting GitSetting;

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
    void (*on_value)(const GitSetting *setting, void *context);
    void *context;
    bool preferences; /* also wanted: every setting that may be copied into a capsule */
};

/* A file that is missing or unreadable has no values. One that is over a limit ends the
 * launcher, since the part left out could name something that must be protected. */
void git_settings_read(const struct git_settings_reader *reader, const char *path);

/* Whether `draft` differs from `old` only in settings that run no program; see gitconfig_rules.h.
 * NULL if the worker does not answer. */
Portero__GitconfigAnswer *git_settings_compare(const struct buf *old, const struct buf *draft,
                                               const struct list *removable_remotes);

/* Every name in a repository's index, or with `name` the size that it records for that one. NULL if
 * the index cannot be opened. */
Portero__GitconfigAnswer *git_settings_tracked(const char *git_folder, const char *name);

/* Whether a whole file suits a new repository, with its core.worktree. May be NULL. */
Portero__GitconfigAnswer *git_settings_judge(const struct buf *text);
