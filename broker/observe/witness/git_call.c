#include "broker/observe/witness/git_call.h"

#include "broker/observe/backup.h"
#include "broker/observe/summary.h"
#include "broker/observe/witness/routine.h"

#define GIT_CALL(name) PORTERO__GIT_CALL__KIND__##name

struct held {
    Portero__GitCall order;
    struct capsule *capsule;
    struct notification *call; /* NULL for STARTED */
};

static void on_answer(void *context, const Portero__FromLauncher *answer, struct wire_fds *fds,
                      const struct fault *fault UNUSED)
{
    AUTO_FREE struct held *held = context;

    if (answer && *answer->git_did)
        summary_record(held->order.path, answer->git_did);
    if (held->call && answer && !held->capsule->ended)
        witness_complete(held->call, fds->count ? fds->fd[0] : -1,
                         answer->git_goes_on ? 0 : CALL_IS_DONE);
    else if (held->call)
        witness_resume(held->capsule, held->call, true, EACCES);
    capsule_unref(held->capsule);
    free(held->order.path);
}

static void ask(void *context)
{
    struct held *held = context;
    files_ask_for_git(held->capsule, &held->order, on_answer, held);
}

static struct held *held_new(struct capsule *capsule, struct notification *call, const char *path)
{
    struct held *held = xcalloc(1, sizeof(*held));

    *held = (struct held){PORTERO__GIT_CALL__INIT, capsule_ref(capsule), call};
    held->order.path = xstrdup(path);
    return held;
}

void git_call_started(struct capsule *capsule)
{
    if (summary_add_git())
        ask(held_new(capsule, NULL, ""));
}

bool git_call_hold(const struct sighting *sighting, const struct resolved *at, bool forbidden)
{
    static const Portero__GitCall__Kind kinds[USE_SOURCE + 1] = {[USE_CREATE] = GIT_CALL(CREATE),
                                                                 [USE_NAME] = GIT_CALL(REPLACE),
                                                                 [USE_MAKE_FOLDER] =
                                                                     GIT_CALL(MAKE_FOLDER),
                                                                 [USE_REMOVE] = GIT_CALL(REMOVE)};
    static bool has_removed; /* a guarded name, whose pinned folder may be next */
    struct notification *call = sighting->call;
    bool removes = sighting->use == USE_REMOVE;

    if (!kinds[sighting->use] || !exe_is_git(sighting->exe) || call->asked_launcher ||
        sighting->draft->checked ||
        !(forbidden || (has_removed && removes && S_ISDIR(at->status.st_mode))))
        return false;
    struct held *held = held_new(sighting->capsule, call, at->path);
    has_removed |= removes;
    call->asked_launcher = true;
    held->order.kind = kinds[sighting->use];
    held->order.executable = call->mode & S_IXUSR;
    if (sighting->use == USE_NAME)
        backup_touch(sighting->capsule, at, TOUCH(OPEN));
    backup_await(ask, held);
    return true;
}
