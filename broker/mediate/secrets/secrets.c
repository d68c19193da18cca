/* Stored secrets at the start of a run and of each capsule: the check that they and their ledgers
 * are sound, and their placeholders. What happens to each request is in use.c. */
#include <fcntl.h>
#include <fnmatch.h>

#include "broker/mediate/secrets/part.h"
#include "broker/secrets/ledger_file.h"
#include "broker/shared/marks.h"
#include "proto/places.h"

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
    if (length >= FORM_MIN_LENGTH)
        leak_mask(secrets_rules(), bytes, length, formats);
}

/* The command that would store the secret of this entry. */
static int fail_missing(const struct grant_entry *entry, struct fault *fault)
{
    const struct endpoint *first = entry->endpoint_count ? entry->endpoints : NULL;
    const char *host = first && first->host && !first->wildcard ? first->host : "HOST";
    AUTO_FREE char *port = first && first->port ? xformat(":%u", first->port) : xstrdup("");
    const char *rest = entry->tool == TOOL_MAIL_SEND ? "--user LOGIN"
                       : equal(host, "api.anthropic.com")
                           ? "--env ANTHROPIC_API_KEY --api anthropic"
                       : equal(host, "api.openai.com") ? "--env OPENAI_API_KEY --api openai"
                                                       : "--env VARIABLE";

    return fail(fault,
                "the grant's %s uses the secret \"%s\", which is not stored. Store it with: "
                "portero secret%s set %s --host %s%s %s",
                entry->name, entry->secret, run_flag(), entry->secret, host, port, rest);
}

static int load_for(const struct run *run, const struct grant_entry *entry, struct secret *secret,
                    struct fault *fault)
{
    if (secret_load(run->state_folder, entry->secret, secret, fault) < 0)
        return fault->code == ENOENT ? fail_missing(entry, fault) : -1;
    if (*secret->settings->command && run->system)
        return fail(fault,
                    "the secret \"%s\" comes from a command, which the system broker never runs; "
                    "store its value instead",
                    entry->secret);
    return 0;
}

/* Also makes the folders that the secret's uses will write to. */
static int check_ledger(const struct run *run, const char *name, struct fault *fault)
{
    struct ledger *ledger = ledger_open(run->state_folder, name, clock_wall_ns(), false, fault);
    const char *const folders[] = {LEDGER_FOLDER, SUMMARY_FOLDER};
    int result = ledger ? 0 : -1;

    ledger_close(ledger);
    confine_allow(SECRETS_FOLDER, false);
    for (size_t i = 0; result == 0 && i < COUNT(folders); i++) {
        AUTO_CLOSE int folder = place_open_folder(run->state_folder, folders[i], fault);
        confine_allow(folders[i], true);
        result = folder < 0 ? -1 : 0;
    }
    return result;
}

static int check_grant(const struct run *run, const struct grant *grant, struct fault *fault)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        AUTO_SECRET struct secret secret = {0};
        if (entry->secret && (load_for(run, entry, &secret, fault) < 0 ||
                              check_ledger(run, entry->secret, fault) < 0))
            return -1;
        if (entry->jail && check_grant(run, entry->jail, fault) < 0)
            return -1;
    }
    return 0;
}

static int start(const struct run *run, struct fault *fault)
{
    if (check_grant(run, run->grant, fault) < 0 || secret_check_marks(run->state_folder, fault) < 0)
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
    for (size_t i = 0; i < capsule->grant->entry_count; i++) {
        const struct grant_entry *entry = &capsule->grant->entries[i];
        AUTO_SECRET struct secret secret = {0};
        if (entry->secret && load_for(capsule->run, entry, &secret, fault) < 0)
            return -1;
        for (size_t k = 0; entry->secret && k < secret.settings->n_variables; k++) {
            list_add(&capsule->placeholders, secret.settings->variables[k]);
            list_take(&capsule->placeholders, xformat("portero-placeholder-for-%s", entry->secret));
        }
    }
    for (size_t i = 0; i < capsule->grant->env.count; i++)
        warn_of_values(capsule->run->launch, capsule->grant->env.items[i], &capsule->placeholders);
    return 0;
}

const struct part secrets_part = {.start = start, .prepare = prepare};
