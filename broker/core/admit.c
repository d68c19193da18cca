#include "broker/core/admit.h"

#include "broker/core/launcher_link.h"
#include "broker/policy/guard.h"
#include "proto/places.h"

int admit(struct run *run, struct fault *fault)
{
    if ((run->state_path = place_state(fault)))
        run->grant = grant_compose(run->launch, run->state_path, NULL, fault);
    return run->grant ? 0 : -1;
}

void admit_set_up(struct run *run, int launcher)
{
    Portero__Setup setup = PORTERO__SETUP__INIT;

    setup.grant = run->grant->json;
    setup.cwd = run->grant->site.cwd;
    setup.home = run->grant->site.home;
    setup.state = run->grant->site.state;
    setup.files = run->grant->files.items;
    setup.n_files = run->grant->files.count;
    setup.program = run->launch->argv[0];
    setup.environment = run->launch->environment;
    setup.n_environment = run->launch->n_environment;
    setup.system = run->system;
    launcher_begin(run, launcher, &setup);
}

int admit_complete(struct run *run, struct fault *fault)
{
    struct grant *grant = run->grant;
    const Portero__Ready *ready = run->launcher->ready;
    size_t count = 0;
    AUTO_FREE struct scope **scopes = grant_scopes(grant, &count);

    if (count != ready->n_scopes)
        return fail(fault, "the launcher read another grant; reinstall Portero");
    for (size_t i = 0; i < count; i++) {
        free(scopes[i]->real);
        scopes[i]->real = *ready->scopes[i]->real ? xstrdup(ready->scopes[i]->real) : NULL;
        scopes[i]->is_folder = ready->scopes[i]->is_folder;
    }
    grant_settle(grant);
    for (size_t i = 0; i < ready->n_folders; i++)
        grant_add_folder(grant, ready->folders[i]);
    for (size_t i = 0; i < ready->n_guards; i++) {
        const Portero__FoundGuard *guard = ready->guards[i];
        guard_add(grant, guard->path, guard->deny ? GUARD_DENY : GUARD_PROTECT, guard->rule,
                  guard->liftable);
    }
    return 0;
}
