/* Tries each scope of the agent and of a server through the server's own grant. Pure. */
#include "broker/launcher/grant/private.h"

#include "broker/policy/decide.h"
#include "broker/policy/match.h"

static bool reads_unmarked(const struct grant *jail, const char *tool, const struct scope *scope,
                           bool by_mount)
{
    struct request request;
    struct decision decision;

    request_parse(&request, tool, &scope->real, 1, "/", NULL);
    request.is_folder = scope->is_folder;
    request.by_mount = by_mount;
    decide(jail, &(struct run_state){0}, &request, &decision);
    request_free(&request);
    return !outcome_refuses(decision.outcome) && !decision.marks_private && !decision.widens;
}

static const struct scope *exposed_among(const struct grant *grant, const struct grant *jail,
                                         const struct scope *scopes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct scope *scope = &scopes[i];
        if (scope->real && private_covers(grant, scope->real) &&
            (reads_unmarked(jail, "fs.read", scope, true) ||
             reads_unmarked(jail, "fs.read", scope, false) ||
             reads_unmarked(jail, "fs.list", scope, false)))
            return scope;
    }
    return NULL;
}

/* Where two scopes overlap, one of them is the root of the overlap. Under a jail's `runtime`, the
 * grant already hides what is private. */
int private_check_server(const struct grant *grant, const struct grant_entry *server,
                         struct fault *fault)
{
    const struct grant *jail = server->jail, *both[] = {grant, jail};
    const struct scope *found = NULL;

    for (size_t k = 0; k < COUNT(both); k++)
        for (size_t i = 0; !found && i < both[k]->entry_count; i++)
            found = exposed_among(grant, jail, both[k]->entries[i].scopes,
                                  both[k]->entries[i].scope_count);
    if (!found)
        return 0;
    return fail(fault,
                "the \"grant\" of %s reaches \"%s\", which is private; narrow it, or give it that "
                "scope with \"private\": true as well",
                server->name, found->written);
}
