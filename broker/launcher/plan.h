/* What one grant needs mounted: its points, and the covers that go over parts of them. Making a
 * plan only reads the host; stage.h carries it out. */
#pragma once

#include "broker/launcher/git.h"
#include "broker/launcher/grant/resolve.h"
#include "broker/policy/decide.h"
#include "broker/policy/guard.h"

/* A path that the grant names for the file tools or as `runtime`. Each is a tree of its own. */
struct point {
    char *path;
    bool is_folder;
    bool is_runtime;
    bool is_added;      /* by a person, for the agent alone */
    bool can_write;     /* some fs.write entry covers it, if only through the broker */
    enum mounted shown; /* to programs in the capsule */
    int staged, bare;   /* its tree in the stage, with and without covers */
};

struct covering {
    char *path;
    enum cover_kind {
        COVER_PIN, /* cannot be renamed or removed; see stage_hold() */
        COVER_READ_ONLY,
        COVER_BLANK, /* a mask that git can read; see git.h */
        COVER_MASK,
    } kind;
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
    struct git_user git_user;
    struct found_guard *guards;
    size_t guard_count;
};

struct plan {
    struct survey *survey;
    const struct grant *grant;
    struct point *points; /* sorted, so that parents come first */
    size_t point_count;
    struct covering *covers; /* the same */
    size_t cover_count;
    struct list work_trees;
    struct list walked; /* the writable folders, for plan_find_appeared() */
    int64_t walked_at;
    struct git_hidden git_hidden;
};

/* Adds a guard to the agent's grant and its jails, and remembers it. */
void survey_guard(struct survey *survey, const char *path, enum guard_kind kind, const char *rule,
                  bool liftable);

/* Protects each link on the way to a path that the agent could otherwise point elsewhere. */
void survey_hold_links(struct survey *survey, const char *path, const char *rule);

/* Collects the points. `extra_runtime` may be NULL. */
void plan_begin(struct plan *plan, struct survey *survey, const struct grant *grant,
                const char *extra_runtime);

/* Walks the points that are not staged yet, and turns all that it finds into covers. */
void plan_survey(struct plan *plan);

/* Adds a point that a person allowed, with its covers. */
int plan_widen(struct plan *plan, const char *path, bool readable, bool writable,
               struct fault *fault);

/* The deepest point at or above a path, or NULL. */
struct point *plan_point_of(const struct plan *plan, const char *path);

/* Protected names that exist now and did not at the start. */
void plan_find_appeared(struct plan *plan, struct list *appeared);

/* For the walk. It also pins every folder above, as renaming one would free the path. */
void plan_cover(struct plan *plan, const char *path, enum cover_kind kind);
const struct covering *plan_cover_at(const struct plan *plan, const char *path);
