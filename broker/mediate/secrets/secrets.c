/* Stored secrets at the start of a run and of each capsule: the marks for the leak checks, the
 * keyring if the grant names a secret, and the placeholders. Each request is in use.c. */
#include <fcntl.h>
#include <fnmatch.h>

#include "broker/mediate/secrets/part.h"
#include "broker/secrets/names.h"
#include "broker/shared/marks.h"

static int marks = -1;
static struct leak_rules *rules;

const struct leak_rules *secrets_rules(void)
{
    leak_rules_refresh(rules);
    return rules;
}

int secrets_open_marks(struct fault *fault)
{
    AUTO_FREE char *path = xformat("/proc/self/fd/%d", marks);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd >= 0 ? fd : fail_errno(fault, "cannot open " MARKS_FILE " in the state folder");
}

void secrets_mask(void *bytes, size_t length, bool formats)
{
    static int64_t latest_ms; /* a flood of records looks for new secrets once a millisecond */
    int64_t now_ms = clock_steady_ms();

    leak_mask(now_ms == latest_ms ? rules : secrets_rules(), bytes, length, formats);
    latest_ms = now_ms;
}

/* Sub-agents and their jails act through the entries of the run's own agent. */
uint32_t secrets_capsule_number(const struct capsule *capsule)
{
    return capsule->grant->parent ? 0 : capsule->number;
}

bool secrets_named(const struct grant *grant, const char *name)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].secret && (!name || equal(grant->entries[i].secret, name)))
            return true;
    return false;
}

static int start(const struct run *run, struct fault *fault)
{
    if ((run->ready->keyring && keyring_start(run, run->ready->keyring, fault) < 0) ||
        secret_check_marks(run->state_folder, fault) < 0)
        return -1;
    if ((marks = marks_open(run->state_folder, true)) < 0)
        return fail_errno(fault, "cannot open " MARKS_FILE " in the state folder");
    confine_allow(MARKS_FILE, false);
    rules = leak_rules_new(marks);
    return 0;
}

static void warn_of_values(const Portero__Launch *launch, const char *glob,
                           const struct list *replaced)
{
    for (size_t i = 0; i < launch->n_environment; i++) {
        const char *variable = launch->environment[i];
        AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));
        struct leak leak;
        if (fnmatch(glob, name, 0) == 0 && !list_has(replaced, name) &&
            leak_find(secrets_rules(), variable, strlen(variable), 0, &leak) && leak.stored)
            run_notice("the grant's \"env\" passes in %s, which holds %s", name, leak.what);
    }
}

/* A placeholder replaces the real variable, should the grant's `env` name that too. */
static int prepare(struct capsule *capsule, struct fault *fault)
{
    const Portero__FromKeyring *latest = keyring_placeholders();

    for (size_t i = 0; latest && i < latest->n_placeholders; i++) {
        const Portero__FromKeyring__Placeholders *entry = latest->placeholders[i];
        if (entry->capsule != secrets_capsule_number(capsule) ||
            !secrets_named(capsule->grant, entry->secret))
            continue;
        if (*entry->problem)
            return fail(fault, "%s", entry->problem);
        for (size_t k = 0; k < entry->n_variables; k++) {
            list_add(&capsule->placeholders, entry->variables[k]);
            list_take(&capsule->placeholders, xformat("portero-placeholder-for-%s", entry->secret));
        }
    }
    for (size_t i = 0; i < capsule->grant->env.count && !capsule->grant->parent; i++)
        warn_of_values(capsule->run->launch, capsule->grant->env.items[i], &capsule->placeholders);
    return 0;
}

static void report(Portero__Ended *ended UNUSED)
{
    keyring_stop();
}

/* A use lasts until its settlement is on disk. */
const struct part secrets_part = {
    .start = start, .prepare = prepare, .finish = secrets_in_use, .report = report};
