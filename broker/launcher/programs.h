/* What a capsule's programs need of the host beside the grant's scopes: their installations, parts
 * of /etc and /sys, settings without credentials, and variables. Finding them only reads the host.
 * The caller's PATH and variables are trusted; a link or a program that an agent could have written
 * is not. docs/programs.md tells the rules. */
#pragma once

#include "broker/launcher/plan.h"
#include "broker/launcher/programs/rules.h"

struct program_path {
    enum program_path_kind {
        PROGRAM_TREE,    /* the host's folder or file, read-only */
        PROGRAM_LINK,    /* a link to `text` */
        PROGRAM_STALE,   /* where a kept home may have a copy of settings that are gone */
        PROGRAM_FILE,    /* a file that holds `text` */
        PROGRAM_REPLACE, /* a file that is shown, with the capsule's path `text` mounted over it */
        PROGRAM_MASK,    /* a folder that is shown, masked */
    } kind;
    char *path, *text;
    char *note; /* for the closing summary, if the file is read */
};

struct programs {
    struct program_path *paths; /* by kind, and parents first */
    size_t path_count;
    char *installation; /* the command's folder or file, if no rule knows it; walked like a scope */
    struct list variables, jail_variables; /* NAME=VALUE; a jail's name nothing that is granted */
    struct list network_variables;         /* the same, for capsules that have a proxy */
    struct list notes;                     /* for the closing summary */
};

/* Portero's rules and root's. Call it before entering a user namespace, which hides who owns them.
 */
int programs_load_system_rules(struct program_rules *rules, const char *prefix,
                               struct fault *fault);
int programs_load_user_rules(struct program_rules *rules, const char *home, struct fault *fault);

struct programs_query {
    const struct program_rules *rules;
    struct survey *survey;
    const struct grant *grant;
    const char *command;
    char *const *environment; /* the caller's */
    size_t environment_count;
    bool system; /* the caller's PATH, variables and home choose nothing */
};

void programs_find(struct programs *programs, const struct programs_query *query);

/* Whether a real path lies in one of the trees. */
bool programs_show(const struct programs *programs, const char *path);
