/* Landlock for the event loop's thread: it can open files only in the grant's scopes, whose rules
 * come from the launcher, and where a part has asked; so never the store or the signing key.
 * Landlock does not govern stat(), and listing a folder stays allowed. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "broker/core/private.h"
#include "broker/shared/landlock_rights.h"

void confine_allow(const char *path, bool writable)
{
    AUTO_CLOSE int at =
        core.ruleset < 0 ? -1 : openat(core.run.state_folder, path, O_PATH | O_CLOEXEC);
    uint64_t access = LANDLOCK_READ;

    if (writable)
        access |= LANDLOCK_WRITE | LANDLOCK_REFER | LANDLOCK_ACCESS_FS_REMOVE_FILE;
    if (landlock_allow(core.ruleset, at, access & core.ready->landlock_handled) < 0)
        die("cannot add a Landlock rule for %s: %s", path, strerror(errno));
}

void confine_enter(void)
{
    if (core.ready->landlock_handled && syscall(SYS_landlock_restrict_self, core.ruleset, 0) < 0)
        die("cannot enter Landlock: %s", strerror(errno));
    close_fd(&core.ruleset);
}
