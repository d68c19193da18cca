/* A staged run. Each outermost writable scope, of the agent or of a jail, is a root: it gets an
 * overlay or a copy in the state folder. Every template is then cloned from a root, or from the
 * host read-only, so no mount that a capsule or the broker holds can write to the host. */
#pragma once

#include "broker/launcher/mounts.h"
#include "broker/launcher/plan.h"
#include "broker/shared/layers.h"
#include "proto/launcher.pb-c.h"

struct stage_root {
    char *path;
    bool is_copy;
    int layer; /* layers/N */
    int tree;  /* mounted in the template namespace */
};

struct stage {
    int set; /* the change set's folder; it holds the lock until the launcher ends */
    struct stage_root *roots;
    size_t root_count;
    struct notes names; /* filled by the first walk */
};

/* stage.c. Before anything is mounted or any capsule started. */
struct stage *stage_new(struct mounts *mounts, struct grant *grant, const char *name);

/* Makes or resumes the stage and mounts its roots, once the agent's plan has been surveyed. */
int stage_open(struct mounts *mounts, struct plan *plan, const Portero__Setup *setup,
               struct fault *fault);

/* For the walk; `stage` may be NULL. */
void stage_note_name(struct stage *stage, const struct point *point, const char *path, ino_t inode);

/* trees.c. The root at or above a path, or NULL; `stage` may be NULL. */
const struct stage_root *stage_root_of(const struct stage *stage, const char *path);

/* Opens a path as the stage has it, or else as the host has it, with O_PATH and through no link. */
int stage_locate(const struct stage *stage, const char *path);

/* In the place of mounts_clone_host(). What lies in no root is always read-only. */
int stage_clone(struct mounts *mounts, const struct stage *stage, const char *path, bool read_only,
                struct fault *fault);

/* Mounts each root that lies below `path` in its place in `tree`, a clone of the host's `path`. */
int stage_graft(struct mounts *mounts, const struct stage *stage, const char *path, int tree);

/* survey.c. Adds overmounts for the guarded names in the layers of the roots that are mounted. */
void stage_survey(struct plan *plan);
/* The same for one folder, which stands for `path`. It follows no link, and opens no host path. */
void survey_folder(struct plan *plan, const char *path, int parent, const char *name, int depth);

/* watch.c. Adds masks for the hidden files that the host has made since `walked_at`, which it moves
 * on. Returns how many folders it checked. */
size_t stage_watch(struct mounts *mounts, struct plan *plan);

/* overlay.c. Whether ordinary work would go unhindered in an overlay of this root. */
bool overlay_suits(const struct mounts *mounts, const struct stage *stage,
                   const struct stage_root *root);

/* A detached overlay of `lower`, itself detached, or -1 with errno set. */
int overlay_mount(struct mounts *mounts, const struct stage_root *root, int lower);

/* copy.c. Fills the root's layer from `lower`, leaving out the contents of what is hidden. */
int copy_make(const struct mounts *mounts, const struct plan *plan, const struct stage_root *root,
              int lower, struct fault *fault);

/* rename.c. Makes a folder of an overlay renamable, in a child that holds `done` until then. */
void rename_prepare(struct mounts *mounts, const struct plan *plan, const char *path, int done);
