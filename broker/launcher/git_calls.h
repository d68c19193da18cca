/* Doing for git what a guard keeps it from doing itself. Any program can pose as git, and so can
 * the broker: nothing here relies on who asks. */
#pragma once

#include "broker/launcher/launcher.h"

#define GIT_CALL(name) PORTERO__GIT_CALL__KIND__##name

struct git_result {
    const char *did;   /* for the record */
    struct list notes; /* for the closing summary */
    bool goes_on;      /* the call is left to the kernel */
    int file;          /* what the call returns, or -1 */
};

/* git_calls.c */
void git_answer_call(struct launcher_state *state, const Portero__GitCall *call);
void git_add_notes(struct list *notes); /* those of all the calls so far */

/* The whole of `path`.lock, which git is about to rename to `path`, as the capsule sees it. */
int git_read_draft(const struct point *point, const char *path, struct buf *draft);
int git_remove_draft(const struct point *point, const char *path);

/* git_new.c: whether the call may go on because this run made the repository. */
bool git_new_allows(const struct plan *plan, const Portero__GitCall *call);

/* The two below return -1 to decline. */

/* git_write.c: puts new settings in the place of a repository's, if they run no program. */
int git_write_settings(const struct plan *plan, const struct point *point, const char *path,
                       struct git_result *result);

/* git_held.c: lets git change a copy of a guarded path, which then waits for `portero apply`. */
int git_hold(struct launcher_state *state, const Portero__GitCall *call, struct git_result *result);
/* Drops the new names that git could not see, and so did not remove when it left their branch. */
void git_held_finish(const struct plan *plan);
