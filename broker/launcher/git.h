/* What git needs in order to work in a capsule, and what it must not be able to change.
 *
 * Git fails on a file that it cannot read, and would commit an empty one. So a masked path is
 * listed as ignored; and if it may be tracked, its mask is a readable blank of the same size, with
 * a clean filter that answers with the content already in the index. */
#pragma once

#include "proto/buf.h"

#define GIT_IGNORE_FILE "/etc/gitignore"

/* The harmless part of the user's own settings. */
struct git_user {
    const char *home;
    struct buf settings; /* as configuration text */
    struct buf ignored;
    char *hooks_path;
};

void git_user_read(struct git_user *user, const char *home, const char *config_home,
                   const char *cwd);

/* The repository of a linked worktree or a submodule at `cwd`, if it lies elsewhere and names `cwd`
 * in return; else NULL. */
char *git_outside_folder(const char *cwd);

/* Each file or folder, present or not, through which a work tree makes git run something. */
void git_each_control_path(const char *work_tree, const struct git_user *user,
                           void (*found)(const char *path, void *context), void *context);

struct git_hidden {
    struct buf ignored, attributes;
    char *indexed_tree; /* whose index is in `index` */
    struct buf index;
    size_t searches;
};

/* Notes a masked path. Returns true if it is a file that may be tracked. */
bool git_hide(struct git_hidden *hidden, const struct list *work_trees, const char *cwd,
              const char *path);
void git_hidden_free(struct git_hidden *hidden);

/* The capsule's /etc/gitconfig. */
void git_write_config(struct buf *out, const struct git_user *user);
