/* Passes the loaded grant on to the launcher unread, and takes the resolved one that comes back. */
#include "broker/core/admit.h"

#include "broker/core/launcher_link.h"
#include "broker/policy/decode.h"
#include "proto/places.h"

int admit(struct run *run, struct fault *fault)
{
    if (!run->launch->grant)
        return fail(fault, "`portero` is of an older release than its broker; reinstall Portero");
    return (run->state_path = place_state(fault)) ? 0 : -1;
}

void admit_set_up(struct run *run, int launcher)
{
    Portero__Setup setup = PORTERO__SETUP__INIT;

    setup.grant = run->launch->grant;
    setup.program = run->launch->argv[0];
    setup.environment = run->launch->environment;
    setup.n_environment = run->launch->n_environment;
    setup.system = run->system;
    launcher_begin(run, launcher, &setup);
}

int admit_complete(struct run *run, struct fault *fault)
{
    Portero__Grant **resolved = &run->launcher->ready->grant;
    int result = grant_decode(&run->grant, *resolved, fault);

    wire_free(resolved);
    return result;
}
