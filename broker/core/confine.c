/* Landlock for the event loop's thread: it can open files only in the grant's scopes and where a
 * part has asked, so never the store or the signing key. Landlock does not govern stat(), and
 * listing a folder stays allowed, since a tree that is rooted below its scope matches no rule. */
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

#include "broker/core/private.h"

#define READ LANDLOCK_ACCESS_FS_READ_FILE
#define REFER (UINT64_C(1) << 13)    /* from version 2 */
#define TRUNCATE (UINT64_C(1) << 14) /* from version 3 */
#define CHANGE_FILE (LANDLOCK_ACCESS_FS_WRITE_FILE | TRUNCATE)
#define WRITE (CHANGE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR)

static int ruleset = -1;
static uint64_t handled;

/* Version 1 forbids every rename between folders, which delivering to the outbox needs. A person
 * can add any path under `ask`, and a rule cannot be added later. */
void confine_begin(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    const struct list *ask = &core.run.grant->ask;

    if (version < 2)
        return;
    handled = ((version > 2 ? TRUNCATE : REFER) * 2 - 1) & ~LANDLOCK_ACCESS_FS_READ_DIR;
    if (list_has(ask, "fs.read"))
        handled &= ~READ;
    if (list_has(ask, "fs.write"))
        handled &= ~WRITE;
    if ((ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0)) < 0)
        die("cannot make a Landlock ruleset: %s", strerror(errno));
}

static void allow(int folder, const char *path, uint64_t access)
{
    AUTO_CLOSE int fd = ruleset < 0 ? -1 : openat(folder, path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {.allowed_access = access & handled, .parent_fd = fd};
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    if (!S_ISDIR(status.st_mode))
        rule.allowed_access &= READ | CHANGE_FILE;
    /* EBADFD: a pipe or socket, which Landlock leaves alone. */
    if (rule.allowed_access &&
        syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0 &&
        errno != EBADFD)
        die("cannot add a Landlock rule for %s: %s", path, strerror(errno));
}

void confine_allow(const char *path, bool writable)
{
    allow(core.run.state_folder, path,
          writable ? READ | WRITE | REFER | LANDLOCK_ACCESS_FS_REMOVE_FILE : READ);
}

static void allow_scopes(const struct scope *scopes, size_t count, uint64_t access)
{
    for (size_t i = 0; i < count; i++)
        if (scopes[i].real)
            allow(AT_FDCWD, scopes[i].real, access);
}

static void allow_grant(const struct grant *grant)
{
    allow_scopes(grant->runtime, grant->runtime_count, READ);
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        allow_scopes(entry->scopes, entry->scope_count,
                     entry->tool == TOOL_FS_WRITE  ? WRITE
                     : entry->tool == TOOL_FS_READ ? READ
                                                   : 0);
        if (entry->jail)
            allow_grant(entry->jail);
    }
}

/* While the broker still has the capabilities that found the scopes. */
void confine_allow_grant(void)
{
    rights_use(RIGHTS_CALLER);
    allow_grant(core.run.grant);
    rights_use(RIGHTS_OWN);
}

void confine_enter(void)
{
    if (ruleset >= 0 && syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        die("cannot enter Landlock: %s", strerror(errno));
    close_fd(&ruleset);
}
