#include "broker/observe/witness/git_call.h"

#include "broker/observe/backup.h"
#include "broker/observe/summary.h"
#include "broker/shared/tracing.h"

#define GIT_CALL(name) PORTERO__GIT_CALL__KIND__##name

struct held {
    Portero__GitCall order;
    struct capsule *capsule;
    struct notification *call; /* NULL for STARTED */
    enum git_verdict *verdict;
};

static void on_answer(void *context, const Portero__FromLauncher *answer, struct wire_fds *fds,
                      const struct fault *fault UNUSED)
{
    AUTO_FREE struct held *held = context;

    if (answer && *answer->git_did)
        summary_record(held->order.path, answer->git_did);
    if (held->call && answer && !answer->git_goes_on && !held->capsule->ended) {
        witness_complete(held->call, fds->count ? fds->fd[0] : -1);
    } else if (held->call) {
        *held->verdict = answer ? GIT_GOES_ON : GIT_DECLINED;
        witness_resume(held->call, true, EACCES);
    }
    capsule_unref(held->capsule);
    free(held->order.path);
}

static void ask(void *context)
{
    struct held *held = context;
    files_ask_for_git(held->capsule, &held->order, on_answer, held);
}

static struct held *held_new(struct capsule *capsule, const char *path)
{
    struct held *held = xcalloc(1, sizeof(*held));

    *held = (struct held){PORTERO__GIT_CALL__INIT, .capsule = capsule_ref(capsule)};
    held->order.path = xstrdup(path);
    return held;
}

void git_call_started(struct capsule *capsule)
{
    if (summary_add_git()) {
        struct held *held = held_new(capsule, "");
        held->order.kind = GIT_CALL(STARTED);
        ask(held);
    }
}

enum git_verdict git_call_ask(const struct sighting *sighting, const struct resolved *at,
                              bool forbidden, bool masked)
{
    static const Portero__GitCall__Kind kinds[USE_SOURCE + 1] = {[USE_CREATE] = GIT_CALL(CREATE),
                                                                 [USE_NAME] = GIT_CALL(REPLACE),
                                                                 [USE_MAKE_FOLDER] =
                                                                     GIT_CALL(MAKE_FOLDER),
                                                                 [USE_REMOVE] = GIT_CALL(REMOVE)};
    static bool has_removed; /* a guarded name, whose pinned folder may be next */
    enum git_verdict *verdict = &sighting->call->git_verdicts[sighting->use == USE_SOURCE];
    bool removes = sighting->use == USE_REMOVE;
    bool by_cargo = sighting->exe && ends_with(sighting->exe, "/cargo"); /* which uses libgit2 */

    if (*verdict || !(by_cargo || exe_is_git(sighting->exe)) || sighting->use == USE_LOOK ||
        !(forbidden || (has_removed && removes && S_ISDIR(at->status.st_mode))))
        return *verdict;
    struct held *held = held_new(sighting->capsule, at->path);
    has_removed |= removes;
    held->call = sighting->call;
    held->verdict = verdict;
    held->order.kind = kinds[sighting->use];
    held->order.executable = sighting->call->said->executable;
    held->order.by_cargo = by_cargo;
    held->order.is_mounted = masked;
    if (masked && sighting->use == USE_NAME)
        backup_touch(sighting->capsule, at, TOUCH(OPEN), 0);
    backup_await(ask, held);
    return GIT_ASKED;
}
