/* Which of git's settings are harmless. Every list names what is allowed, so a setting that is not
 * known here is never written and never copied. Only a confined worker calls this. */
#pragma once

#include "broker/shared/gitconfig.h"

/* One of the user's own settings that holds no credential and names no file or program. */
bool gitconfig_is_preference(const struct gitconfig_setting *setting);

/* A setting that runs no program, or that says what kind of repository this is. */
bool gitconfig_suits_new_repository(const struct gitconfig_setting *setting);

struct gitconfig_change {
    struct list removable_remotes; /* borrowed */
    /* Gets each address that is new, for the caller to hold against the grant. One that starts with
     * "/" is a folder. The subsection is replaced by the host, or by "" if the file has that
     * already. */
    void (*on_address)(const struct gitconfig_setting *setting, void *context);
    void *context;
    struct list new_remotes; /* filled in; the caller frees it */
};

/* Whether `draft` adds, changes and removes only settings that run no program. */
bool gitconfig_change_is_harmless(struct gitconfig_change *change, const char *old,
                                  const char *draft);
