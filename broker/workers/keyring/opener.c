/* A child of the keyring that opens the files of the grant's secrets for it, and reads none of
 * them. It trusts nothing that the keyring asks.
 *
 * Landlock alone cannot do this job. A rule belongs to a folder's inode, so it would not follow a
 * folder that is repaired or restored during the run, and a rule on the state folder would include
 * the store and the signing key. */
#include <fcntl.h>
#include <linux/landlock.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "broker/secrets/ledger_file.h"
#include "broker/shared/worker.h"
#include "broker/workers/keyring/keyring.h"
#include "proto/lockdown.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/wire.h"

#define MAX_MESSAGE (4 * KIB)

static const int allowed_calls[] = {SCMP_SYS(openat), SCMP_SYS(mkdirat)};

static int opener = -1;

/* Whether `path` is FOLDER/NAME for a secret of the grant, and then `extra` more characters. */
static bool is_file_of_grant(const char *path, const char *folder, size_t extra)
{
    for (size_t i = 0; i < keyring.setup->n_entries; i++) {
        const char *name = keyring.setup->entries[i]->secret;
        AUTO_FREE char *start = path_join(folder, name);
        if (starts_with(path, start) && strlen(path) == strlen(start) + extra)
            return secret_name_valid(name) && strspn(path + strlen(start), ".-0123456789") == extra;
    }
    return false;
}

int opener_open(const char *path, int flags, struct fault *fault)
{
    const int always = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    const size_t month = strlen(".YYYY-MM");

    if (flags == O_DIRECTORY && (equal(path, LEDGER_FOLDER) || equal(path, SUMMARY_FOLDER)))
        return place_open_folder(keyring.state, path, fault);
    if (is_file_of_grant(path, SECRETS_FOLDER, 0))
        return openat(keyring.state, path, O_RDONLY | always);
    if (is_file_of_grant(path, LEDGER_FOLDER, month) ||
        is_file_of_grant(path, SUMMARY_FOLDER, month))
        return openat(keyring.state, path, (flags & (O_ACCMODE | O_CREAT | O_APPEND)) | always,
                      0600);
    errno = EACCES;
    return -1;
}

static void allow(int ruleset, const char *folder, uint64_t access)
{
    AUTO_CLOSE int fd = openat(keyring.state, folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};

    if (fd >= 0 &&
        syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        die("cannot add a Landlock rule for %s: %s", folder, strerror(errno));
}

static void confine_to_state_folder(void)
{
    const uint64_t handled = LANDLOCK_ACCESS_FS_MAKE_SYM * 2 - 1; /* all of version 1 */

    if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < 1)
        return;
    AUTO_CLOSE int ruleset =
        (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    if (ruleset < 0)
        die("cannot make a Landlock ruleset: %s", strerror(errno));
    allow(ruleset, ".",
          LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR |
              LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |
              LANDLOCK_ACCESS_FS_MAKE_DIR);
    allow(ruleset, SECRETS_FOLDER, LANDLOCK_ACCESS_FS_READ_FILE); /* it may be a link */
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        die("cannot enter Landlock: %s", strerror(errno));
}

static _Noreturn void serve(int socket)
{
    close(WORKER_SOCKET_FD);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        die("cannot tie the opener to portero-keyring: %s", strerror(errno));
    confine_to_state_folder();
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
    for (;;) {
        AUTO_MESSAGE Portero__OpenSecretFile *asked =
            wire_receive(socket, &portero__open_secret_file__descriptor, MAX_MESSAGE, NULL);
        Portero__SecretFileOpened answer = PORTERO__SECRET_FILE_OPENED__INIT;
        struct fault fault = {0};

        if (!asked)
            _exit(0);
        AUTO_CLOSE int fd = opener_open(asked->path, asked->flags, &fault);
        answer.code = fd < 0 ? errno : 0;
        answer.error = fault.text;
        if (wire_send(socket, &answer.base, &fd, fd >= 0) < 0)
            _exit(0);
    }
}

static int ask(const char *path, int flags, struct fault *fault)
{
    Portero__OpenSecretFile asked = PORTERO__OPEN_SECRET_FILE__INIT;
    Portero__SecretFileOpened *answer = NULL;
    struct wire_fds fds = {0};

    asked.path = (char *)path;
    asked.flags = flags;
    if (wire_send(opener, &asked.base, NULL, 0) == 0)
        answer = wire_receive(opener, &portero__secret_file_opened__descriptor, MAX_MESSAGE, &fds);
    if (!answer)
        die("portero-keyring can no longer open files");
    fault_set(fault, 0, "%s", answer->error);
    fault->code = answer->code;
    wire_free(&answer);
    errno = fault->code;
    return wire_fds_take(&fds, 0);
}

static int ask_for_file(int state UNUSED, const char *path, int flags)
{
    struct fault fault;

    return ask(path, flags, &fault);
}

static int ask_for_folder(int state UNUSED, const char *name, struct fault *fault)
{
    return ask(name, O_DIRECTORY, fault);
}

void opener_start(void)
{
    int ends[2];
    pid_t child;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 || (child = fork()) < 0)
        die("portero-keyring cannot start a process: %s", strerror(errno));
    close(ends[child ? 1 : 0]);
    if (!child)
        serve(ends[1]);
    opener = ends[0];
    secret_files = (struct secret_files){ask_for_file, ask_for_folder};
}

void opener_stop(void)
{
    close_fd(&opener);
    wait(NULL);
}
