/* The Landlock rules for the scopes, to which the broker adds its own before it enters them. A rule
 * is tied to an inode, and only the launcher can reach those of a stage. */
#include <sys/syscall.h>

#include "broker/launcher/launcher.h"
#include "broker/launcher/stage/stage.h"
#include "broker/shared/landlock_rights.h"

struct rules {
    const struct stage *stage;
    int ruleset;
    uint64_t handled;
    struct fault *fault;
};

static int allow_scopes(const struct rules *rules, const struct scope *scopes, size_t count,
                        uint64_t access)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_CLOSE int at = scopes[i].real ? stage_locate(rules->stage, scopes[i].real) : -1;
        if (landlock_allow(rules->ruleset, at, access & rules->handled) < 0)
            return fail_errno(rules->fault, "cannot add a Landlock rule for %s", scopes[i].real);
    }
    return 0;
}

static int allow_grant(const struct rules *rules, const struct grant *grant)
{
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++) {
        uint64_t access = entry->tool == TOOL_FS_WRITE  ? LANDLOCK_WRITE
                          : entry->tool == TOOL_FS_READ ? LANDLOCK_READ
                                                        : 0;
        if (allow_scopes(rules, entry->scopes, entry->scope_count, access) < 0 ||
            (entry->jail && allow_grant(rules, entry->jail) < 0))
            return -1;
    }
    return allow_scopes(rules, grant->runtime, grant->runtime_count, LANDLOCK_READ);
}

/* Version 1 forbids every rename between folders, which delivering to the outbox needs. Listing
 * stays allowed, since a tree that is rooted below its scope matches no rule. A person can add any
 * path under `ask`, and a rule cannot be added later. */
static uint64_t rights_to_handle(const struct grant *grant)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (version < 2)
        return 0;
    uint64_t handled =
        ((version > 2 ? LANDLOCK_TRUNCATE : LANDLOCK_REFER) * 2 - 1) & ~LANDLOCK_ACCESS_FS_READ_DIR;
    if (list_has(&grant->ask, "fs.read"))
        handled &= ~LANDLOCK_READ;
    if (list_has(&grant->ask, "fs.write"))
        handled &= ~LANDLOCK_WRITE;
    return handled;
}

int broker_rules_make(struct launcher_state *state, int *ruleset, uint64_t *handled,
                      struct fault *fault)
{
    if (!(*handled = rights_to_handle(state->survey.grant)))
        return 0;
    if ((*ruleset = (int)syscall(SYS_landlock_create_ruleset, handled, sizeof(*handled), 0)) < 0)
        return fail_errno(fault, "cannot make a Landlock ruleset");
    mounts_enter(&state->mounts, state->mounts.host);
    return allow_grant(&(struct rules){state->survey.stage, *ruleset, *handled, fault},
                       state->survey.grant);
}
