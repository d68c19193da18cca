/* The entries of the grant that name a secret: the check that their secrets and ledgers are sound,
 * and the variables that get a placeholder. */
#include <sys/inotify.h>

#include "broker/secrets/ledger_file.h"
#include "broker/workers/keyring/keyring.h"

typedef Portero__KeyringSetup__Entry Entry;

/* The command that would store the secret of this entry. */
static int fail_missing(const Entry *entry, struct fault *fault)
{
    const char *host = *entry->host ? entry->host : "HOST";
    AUTO_FREE char *port = entry->port ? xformat(":%u", entry->port) : xstrdup("");
    const char *rest = equal(entry->tool, "mail.send")   ? " --user LOGIN"
                       : starts_with(entry->tool, "db.") ? ""
                       : equal(host, "api.anthropic.com")
                           ? " --env ANTHROPIC_API_KEY --api anthropic"
                       : equal(host, "api.openai.com") ? " --env OPENAI_API_KEY --api openai"
                                                       : " --env VARIABLE";

    return fail(fault,
                "the grant's %s uses the secret \"%s\", which is not stored. Store it with: "
                "portero secret%s set %s --host %s%s%s",
                entry->tool, entry->secret, keyring.setup->system ? " --system" : "", entry->secret,
                host, port, rest);
}

static int load_for(const Entry *entry, struct secret *secret, struct fault *fault)
{
    if (secret_load(keyring.state, entry->secret, secret, fault) < 0)
        return fault->code == ENOENT ? fail_missing(entry, fault) : -1;
    if (*secret->settings->command && keyring.setup->system)
        return fail(fault,
                    "the secret \"%s\" comes from a command, which the system broker never runs; "
                    "store its value instead",
                    entry->secret);
    return 0;
}

static int check_ledger(const char *name, struct fault *fault)
{
    struct ledger *ledger = ledger_open(keyring.state, name, clock_wall_ns(), false, fault);
    const char *const folders[] = {LEDGER_FOLDER, SUMMARY_FOLDER};
    int result = ledger ? 0 : -1;

    ledger_close(ledger);
    for (size_t i = 0; result == 0 && i < COUNT(folders); i++) {
        AUTO_CLOSE int folder = secret_files.open_folder(keyring.state, folders[i], fault);
        result = folder < 0 ? -1 : 0;
    }
    return result;
}

int entries_check(struct fault *fault)
{
    for (size_t i = 0; i < keyring.setup->n_entries; i++) {
        const Entry *entry = keyring.setup->entries[i];
        AUTO_SECRET struct secret secret = {0};
        if (load_for(entry, &secret, fault) < 0 || check_ledger(entry->secret, fault) < 0)
            return -1;
    }
    return 0;
}

void entries_send_placeholders(void)
{
    size_t count = keyring.setup->n_entries;
    Portero__FromKeyring message = PORTERO__FROM_KEYRING__INIT;
    AUTO_FREE struct row {
        Portero__FromKeyring__Placeholders said;
        struct secret secret;
        struct fault fault;
    } *rows = xcalloc(count, sizeof(*rows));

    for (size_t i = 0; i < count; i++) {
        const Entry *entry = keyring.setup->entries[i];
        struct row *row = &rows[i];

        portero__from_keyring__placeholders__init(&row->said);
        *APPEND(message.placeholders, message.n_placeholders) = &row->said;
        row->said.capsule = entry->capsule;
        row->said.secret = entry->secret;
        if (load_for(entry, &row->secret, &row->fault) < 0) {
            row->said.problem = row->fault.text;
        } else {
            row->said.variables = row->secret.settings->variables;
            row->said.n_variables = row->secret.settings->n_variables;
        }
    }
    keyring_send(&message);
    free(message.placeholders);
    for (size_t i = 0; i < count; i++)
        secret_free(&rows[i].secret);
}

static void on_change(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
    char events[4096];

    while (read(fd, events, sizeof(events)) > 0)
        continue;
    entries_send_placeholders();
}

/* A jail can start at any time, and the broker cannot wait for an answer then, so it is told of
 * each change. The watch on the state folder sees the marks being rewritten, and so still works
 * after secrets/ was replaced. */
int entries_watch(struct fault *fault)
{
    const uint32_t changes = IN_CLOSE_WRITE | IN_MOVE | IN_DELETE;
    AUTO_FREE char *state = xformat("/proc/self/fd/%d", keyring.state);
    AUTO_FREE char *secrets = xformat("%s/" SECRETS_FOLDER, state);
    bool for_jail = false;

    for (size_t i = 0; i < keyring.setup->n_entries; i++)
        for_jail |= keyring.setup->entries[i]->capsule != 0;
    if (!for_jail)
        return 0;
    int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (fd < 0 || inotify_add_watch(fd, state, changes) < 0 ||
        (inotify_add_watch(fd, secrets, changes) < 0 && errno != ENOENT))
        return fail_errno(fault, "cannot watch the stored secrets; see the limits in fs.inotify");
    keyring_watch(keyring_event(fd, EV_READ | EV_PERSIST, on_change, NULL), 0);
    return 0;
}
