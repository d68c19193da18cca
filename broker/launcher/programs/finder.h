/* What the files that find programs share. */
#pragma once

#include "broker/launcher/programs.h"
#include "broker/launcher/programs/settings.h"

struct finder {
    const struct programs_query *query;
    const struct grant *grant;
    struct programs *programs;
    char *home, *state;   /* real paths */
    struct list defaults; /* NAME=VALUE, for variables that the caller lacks */
    struct list keeps, keep_paths, untrusted, secrets; /* the words of those rules */
    struct list folders;                               /* that were held against the sections */
    struct list applied;   /* the sections that matched, each with its root */
    struct list known;     /* the trees that those showed */
    struct list inspected; /* files whose needs were followed */
};

/* paths.c: what may be shown, and which links may be followed. */
bool path_is_granted(const struct grant *grant, const char *path);
bool finder_is_writable(const struct finder *finder,
                        const char *real); /* by the agent or this jail */
bool finder_may_show(const struct finder *finder, const char *real);
bool finder_sees(const struct finder *finder, const char *real); /* in the system or in a tree */
/* If an agent could have written at a path, the folder that nothing there may lead out of. */
char *finder_boundary(const struct finder *finder, const char *path);

struct way {
    char *real;        /* NULL if the path is absent, or leads out of `boundary` */
    char *boundary;    /* NULL while every link was trusted */
    struct list links; /* each link's path, then its target */
};
#define AUTO_WAY __attribute__((cleanup(way_free)))
/* `folder` is real, and `boundary` that of the file that named the path, or NULL. */
struct way finder_resolve(const struct finder *finder, const char *folder, const char *path,
                          const char *boundary);
void way_free(struct way *way);

struct program_path *finder_add(struct finder *finder, enum program_path_kind kind,
                                const char *path, const char *text);
void finder_add_links(struct finder *finder, const struct way *way);
void finder_add_tree(struct finder *finder, const char *real);
void finder_hide(struct finder *finder, const char *real);
/* Last: drops what lies in another tree, and hides the credentials at the top of each. */
void finder_settle(struct finder *finder);

/* sections.c: carrying out the rules. */
const char *finder_variable(const struct finder *finder, const char *name); /* the caller's */
void sections_apply_plain(struct finder *finder); /* those that have no patterns */
void sections_apply_to(struct finder *finder, const char *real_folder);
void sections_check_venvs(struct finder *finder);

/* copies.c: the harmless part of the host's `path`, at the capsule's `inside`. */
void copies_add(struct finder *finder, const char *path, const char *inside, const char *format,
                struct settings_filter *filter);
void copies_add_none(struct finder *finder, const char *inside);

/* follow.c: from a program to all that it needs in order to start. */
void follow_program(struct finder *finder, const char *path);
void follow_folder(struct finder *finder, const char *real_folder);
/* What to tell a person if a program is on the host and cannot start in the capsule, or NULL. */
char *follow_explain(const struct finder *finder, const char *path);
