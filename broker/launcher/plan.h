/* What one grant needs mounted: its mount points, and the overmounts that mask or protect paths
 * within them. Making a plan only reads the host; templates.h carries it out. */
#pragma once

#include "broker/launcher/git.h"
#include "broker/launcher/grant/resolve.h"
#include "broker/policy/decide.h"
#include "broker/policy/guard.h"

/* A mount point: a path that the grant names for the file tools or as `runtime`. */
struct point {
    char *path;
    bool is_folder;
    bool is_runtime;
    bool is_added;      /* by a person, for the agent alone */
    bool can_write;     /* some fs.write entry includes it, if only through the broker */
    enum mounted shown; /* to programs in the capsule */
    int guarded, bare;  /* its template, with and without overmounts */
};

struct overmount {
    char *path;
    enum overmount_kind {
        OVERMOUNT_PIN, /* cannot be renamed or removed; see templates_pin() */
        OVERMOUNT_READ_ONLY,
        OVERMOUNT_MASK,
    } kind;
    size_t text_size; /* of a mask that can be read; see mounts_mask() */
};

/* A guard that only the file system could tell, which the broker must learn too. */
struct found_guard {
    char *path, *rule;
    enum guard_kind kind;
    bool liftable;
};

/* What the plans of a run share. */
struct survey {
    struct grant *grant; /* the agent's */
    bool masks_sockets;  /* Landlock cannot block them */
    bool guards_set_id;  /* the capsule owns, through an idmap, files that are not its own */
    struct stage *stage; /* NULL in a direct run */
    struct git_user git_user;
    struct found_guard *guards;
    size_t guard_count;
};

struct plan {
    struct survey *survey;
    const struct grant *grant;
    const struct plan *parent; /* for a sub-agent: its templates stand in for the host */
    size_t inherited;          /* how many overmounts that had, when they were last taken over */
    struct point *points;      /* sorted, so that parents come first */
    size_t point_count;
    struct overmount *overmounts; /* the same */
    size_t overmount_count;
    struct list work_trees;
    struct list walked; /* the writable folders, for plan_find_appeared() */
    int64_t walked_at;
    struct git_hidden git_hidden;
};

/* Adds a guard to the agent's grant and its jails, and remembers it. */
void survey_guard(struct survey *survey, const char *path, enum guard_kind kind, const char *rule,
                  bool liftable);

/* Protects each link on the way to a path that the agent could otherwise point elsewhere. */
void survey_protect_links(struct survey *survey, const char *path, const char *rule);

/* Collects the points. `extra_runtime` may be NULL. */
void plan_begin(struct plan *plan, struct survey *survey, const struct grant *grant,
                const char *extra_runtime);

/* For a plan that does not begin so. The first returns the point at that path if there is one. */
struct point *plan_add_point(struct plan *plan, const char *path, bool is_folder, bool is_runtime);
void plan_sort_points(struct plan *plan);
void plan_free(struct plan *plan);

/* Walks the points that have no template yet, and turns all that it finds into overmounts. */
void plan_survey(struct plan *plan);
/* Its last step: adds what a stage holds, and puts the overmounts in order. */
void plan_complete(struct plan *plan);

/* Adds a point that a person allowed, with its overmounts. The first only says if it could. */
int plan_check_widen(const struct plan *plan, const char *path, bool writable, struct fault *fault);
int plan_widen(struct plan *plan, const char *path, bool readable, bool writable,
               struct fault *fault);

/* The deepest point at or above a path, or NULL. */
struct point *plan_point_of(const struct plan *plan, const char *path);

/* Protected names that exist now and did not at the start. */
void plan_find_appeared(struct plan *plan, struct list *appeared);

/* For the walk. It also pins every folder above, as renaming one would free the path. */
void plan_overmount(struct plan *plan, const char *path, enum overmount_kind kind);
void plan_merge_overmounts(struct plan *plan); /* after that, and before the next */
const struct overmount *plan_overmount_at(const struct plan *plan, const char *path);
