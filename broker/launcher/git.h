/* What git needs in order to work in a capsule, and what it must not be able to change. An agent
 * may have written any of git's files, so all but one-line pointers are parsed by a worker. */
#pragma once

#include <sys/stat.h>

#include "proto/buf.h"

struct plan;
struct survey;

/* git.c: finding repositories. */

/* The nearest folder at or above `cwd`, and below the home, that has a .git; or NULL. */
char *git_top_of(const char *cwd, const char *home);
/* The innermost of the plan's work trees that holds `path`, or NULL. */
const char *git_work_tree_of(const struct plan *plan, const char *path);
char *git_folder_of(const char *work_tree); /* real, or NULL */
bool git_has_hooks(const char *work_tree);

/* The repository of a linked worktree or a submodule at `cwd`, if it lies elsewhere and names `cwd`
 * in return; else NULL. */
char *git_outside_folder(const char *cwd);

/* Protects each file or folder, present or not, through which the user's settings or one of the
 * plan's work trees makes git run something. */
void git_protect_controls(struct plan *plan);
#define GIT_CONTROL_RULE "protect git's hooks and configuration (built-in)"

/* Appends a value as git's configuration and attribute files quote it. */
void git_add_quoted(struct buf *out, const char *value);
/* Appends a pattern that matches `text`. */
void git_add_literal(struct buf *out, const char *text);

/* git_scopes.c: for a grant that builds on the default. */
void git_add_scopes(struct survey *survey);

/* git_user.c */
struct git_user {
    const char *home;
    struct buf settings; /* the harmless ones, as configuration text */
    struct buf ignored, attributes;
    struct list filters;       /* their names */
    struct list control_paths; /* files of settings and folders of hooks, present or not */
    char *hooks_path;
    int64_t read_ns; /* before any capsule, by the clock that stamps files */
    bool has_lfs, signs_commits, signs_tags;
    bool starts_below_top; /* and git_add_scopes() has added the top */
};

void git_user_read(struct git_user *user, const char *home, const char *config_home,
                   const char *global_file,
                   const char *cwd); /* from XDG_CONFIG_HOME and GIT_CONFIG_GLOBAL, or NULL */
int git_write_etc(int etc, const struct plan *plan);
/* A sentence for each setting that was left out and that the user would miss. */
void git_user_name_dropped(const struct plan *plan, struct list *notes);

/* git_hidden.c */
struct git_hidden {
    struct buf ignored, attributes;
    size_t searches;
};

/* Notes a masked path. Returns the size of a readable mask, or 0 if it must be unreadable. */
size_t git_hide(struct plan *plan, const char *path, const struct stat *real);
void git_hidden_free(struct git_hidden *hidden);
