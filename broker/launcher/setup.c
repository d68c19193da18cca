/* Takes what the launcher needs from the launch. Under the system daemon the caller's grant is not
 * among that: portero-loader loads the profile, and the caller's narrowing of it. */
#include "broker/launcher/launcher.h"

#include "proto/loader.pb-c.h"

static Portero__Grant *ask_loader(int loader, const ProtobufCMessage *question, struct fault *fault)
{
    Portero__Loaded *answer =
        wire_send(loader, question, NULL, 0) < 0
            ? NULL
            : wire_receive(loader, &portero__loaded__descriptor, GRANT_MAX_MESSAGE + KIB, NULL);

    if (answer && answer->grant && answer->grant->policy && answer->grant->policy->agent)
        return answer->grant;
    fault_set(fault, 0, "%s",
              answer && *answer->error
                  ? answer->error
                  : "portero-loader ended without an answer; a smaller grant may load");
    return NULL;
}

/* The loader hands over the profile before it sees a byte of the caller's grant, which could
 * exploit a flaw in it. So only the rules and their text are taken from its second answer, and
 * grant_check_bounds() holds those rules to the first. */
static int load_profile(Portero__Setup *setup, int loader, struct fault *fault)
{
    const Portero__Launch *launch = setup->launch;
    Portero__LoadProfile load = PORTERO__LOAD_PROFILE__INIT;
    Portero__NarrowProfile narrow = PORTERO__NARROW_PROFILE__INIT;

    load.terms = setup->terms;
    load.name = launch->profile;
    load.cwd = launch->cwd;
    load.home = launch->home;
    load.state = launch->own_state;
    load.stage = launch->stage;
    load.narrowed = *launch->grant_path || launch->grant_text.len;
    Portero__Grant *grant = setup->grant = ask_loader(loader, &load.base, fault);
    if (!grant || !load.narrowed)
        return grant ? 0 : -1;

    narrow.path = launch->grant_path;
    narrow.text = launch->grant_text;
    const Portero__Grant *own = ask_loader(loader, &narrow.base, fault);
    if (!own)
        return -1;
    grant->within = grant->policy;
    grant->policy = own->policy;
    grant->policy->agent->builds_on_default &= grant->within->agent->builds_on_default;
    grant->text = own->text;
    return 0;
}

int setup_complete(Portero__Setup *setup, int loader, struct fault *fault)
{
    const Portero__Launch *launch = setup->launch;

    setup->program = launch->argv[0];
    setup->environment = launch->environment;
    setup->n_environment = launch->n_environment;
    setup->cacert = launch->cacert;
    setup->stage_name = launch->stage_name;
    setup->system = setup->terms != NULL;
    setup->grant = setup->system ? NULL : launch->grant;
    return setup->system ? load_profile(setup, loader, fault) : 0;
}
