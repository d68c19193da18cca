/* portero-loader: loads the grant of one run of the system daemon, for the launcher on
 * descriptor 3. It trusts the profiles, which are root's, and hands the profile over first. Then it
 * gives up the service account and every call that opens or signals anything, and only then reads
 * the caller's grant. broker/launcher/setup.c says how little of that second answer is believed.
 * A launcher starts it too, in a worker's sandbox, for the grant that an agent wrote. */
#include <sys/resource.h>

#include "broker/daemon/site_file.h"
#include "broker/launcher/grant/encode.h"
#include "broker/shared/document.h"
#include "proto/loader.pb-c.h"
#include "proto/lockdown.h"
#include "tools/grant/load.h"
#include "tools/grant/site.h"

enum {
    BROKER_FD = 3,
    MAX_QUESTION = 32 * 1024 * 1024,
    CPU_SECONDS = 60,
    SUB_AGENT_CPU_SECONDS = 2, /* the launcher waits for it */
};

static void *hear(const ProtobufCMessageDescriptor *type)
{
    void *question = wire_receive(BROKER_FD, type, MAX_QUESTION, NULL);

    if (!question && errno)
        die("`portero daemon` starts this program");
    if (!question)
        _exit(0);
    return question;
}

/* Takes NULL for the grant after a fault, and then ends the process. */
static void answer(const struct grant *grant, const struct site_policy *policy, struct fault *fault)
{
    Portero__Loaded loaded = PORTERO__LOADED__INIT;

    loaded.grant = grant ? grant_encode(grant, fault) : NULL;
    if (loaded.grant && policy && site_policy_attach(policy, loaded.grant, fault) < 0)
        loaded.grant = NULL;
    if (!loaded.grant)
        loaded.error = fault->text;
    if (wire_send(BROKER_FD, &loaded.base, NULL, 0) < 0 || !loaded.grant)
        _exit(EXIT_PORTERO);
}

static int check_caller(const struct grant *profile, const Portero__LoadProfile *load,
                        struct fault *fault)
{
    const Portero__Terms *terms = load->terms;
    AUTO_FREE char *uid = xformat("%u", terms->uid);
    bool named = list_has(&profile->users, uid) || list_has(&profile->users, terms->name);

    for (size_t i = 0; i < terms->n_groups; i++)
        named |= list_has(&profile->groups, terms->groups[i]);
    if (named)
        return 0;
    return fail(fault,
                "you may not use the profile \"%s\". An administrator can add \"%s\" to \"users\" "
                "in %s, or one of your groups to \"groups\"",
                load->name, *terms->name ? terms->name : uid, profile->files.items[0]);
}

/* A caller's grant inherits what this adds to the profile. */
static int apply_site_policy(struct site_policy *policy, const Portero__Terms *terms,
                             struct grant *profile, struct fault *fault)
{
    const ProtobufCBinaryData *text = &terms->site_policy;
    AUTO_FREE char *home = text->len ? realpath(terms->home, NULL) : NULL;

    if (site_policy_parse(policy, text->data, text->len, home ? home : terms->home, &profile->site,
                          fault) < 0)
        return fail(fault, SITE_POLICY_BROKEN "%s", fault->text);
    return site_policy_apply(policy, profile, fault);
}

static void lower_limit(int resource, rlim_t most)
{
    struct rlimit now;

    if (getrlimit(resource, &now) < 0 ||
        (now.rlim_max > most && setrlimit(resource, &(struct rlimit){most, most}) < 0))
        die("cannot set a limit: %s", strerror(errno));
}

/* `terms` is NULL in a worker's sandbox. */
static void confine(const Portero__Terms *terms)
{
    lower_limit(RLIMIT_CPU, terms ? CPU_SECONDS : SUB_AGENT_CPU_SECONDS);
#ifndef __SANITIZE_ADDRESS__
    lower_limit(RLIMIT_AS, 1024 * MIB);
#endif
    if (terms && (setresgid(terms->spare_uid, terms->spare_uid, terms->spare_uid) < 0 ||
                  setresuid(terms->spare_uid, terms->spare_uid, terms->spare_uid) < 0))
        die("cannot take the session's spare uid: %s", strerror(errno));
    lockdown_memory(); /* a change of ids resets it */
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(NULL, 0);
}

static _Noreturn void load_for_sub_agent(const struct grant_site *site)
{
    struct fault fault;

    confine(NULL);
    const Portero__NarrowProfile *own = hear(&portero__narrow_profile__descriptor);
    answer(grant_parse_delegated(own->text.data, own->text.len, site, &fault), NULL, &fault);
    _exit(0);
}

int main(void)
{
    static struct site_policy policy;
    struct rlimit processes;
    struct fault fault;

    lockdown_memory();
    json_object_seed(0);
    const Portero__LoadProfile *load = hear(&portero__load_profile__descriptor);
    struct grant_site site = {load->cwd, load->home, load->state};
    if (load->for_sub_agent)
        load_for_sub_agent(&site);
    if (!load->terms || getrlimit(RLIMIT_NPROC, &processes) < 0)
        die("`portero daemon` starts this program");

    const struct limits quotas = {.processes = processes.rlim_max,
                                  .memory_mib = load->terms->memory_mib,
                                  .cpu_percent = load->terms->cpu_percent,
                                  .scratch_mib = load->terms->scratch_mib};
    struct grant *profile = grant_load_profile(load->name, load->terms->profiles, &site, &fault);
    /* The caller comes first, because the faults of their grant would tell what the profile holds.
     */
    bool usable = profile && check_caller(profile, load, &fault) == 0 &&
                  (load->narrowed || grant_check_for_system(profile, &quotas, &fault) == 0) &&
                  (!load->stage || grant_add_stage(profile, &fault) == 0) &&
                  apply_site_policy(&policy, load->terms, profile, &fault) == 0;
    confine(load->terms);
    answer(usable ? profile : NULL, &policy, &fault);
    if (!load->narrowed)
        _exit(0);

    const Portero__NarrowProfile *own = hear(&portero__narrow_profile__descriptor);
    const struct grant *grant = grant_narrow(profile, load->name, own->text.data, own->text.len,
                                             *own->path ? own->path : load->name, &fault);
    usable = grant && grant_check_for_system(grant, &quotas, &fault) == 0;
    answer(usable ? grant : NULL, NULL, &fault);
    _exit(0);
}
