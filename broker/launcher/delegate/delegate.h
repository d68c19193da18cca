/* Sub-agents. An agent wrote their grants, so no path in one is ever looked up on the host: it is
 * resolved, surveyed and cloned in the parent's templates, which have the parent's masks and stage.
 */
#pragma once

#include "broker/launcher/launcher.h"

enum {
    DELEGATE_UNIT = 1 << 20, /* in a capsule's number; below it is the jail */
};

struct delegate {
    struct grant *grant;
    struct delegate *parent; /* NULL under the run's own agent */
    struct list environment; /* the parent's values, for the names that the grant has */
    struct layout **layouts; /* by jail number; NULL before its start and after its end */
    size_t holds;            /* its sandboxes, and its sub-agents that have layouts */
    bool started;
};

/* load.c */
void delegate_load(struct launcher_state *state, const Portero__Delegate *order);
/* NULL for the run's own agent and its jails. */
struct delegate *delegate_of(const struct launcher_state *state, uint32_t number);

/* paths.c. Fills in each `real`. `missing` gets the first scope that the parent may see and lacks.
 */
void delegate_resolve(struct grant *grant, const struct plan *parent, const char *real_home,
                      const struct scope **missing);

/* layout.c. The first makes the layout that a sandbox needs, and keeps it until the second. */
int delegate_hold(struct launcher_state *state, struct sandbox *sandbox, uint32_t number,
                  struct fault *fault);
void delegate_release(struct launcher_state *state, struct delegate *delegate); /* takes NULL */
struct layout *delegate_layout(const struct launcher_state *state, uint32_t number,
                               struct fault *fault);
/* Whether a sub-agent's own patterns may name something in the folder that has no mask. */
bool delegate_lacks_masks(const struct plan *plan, const char *folder);
size_t delegates_restore(struct launcher_state *state); /* as clones_restore() */
