/* Landlock for the event loop's thread: it can open files only in the grant's scopes, whose rules
 * come from the launcher, in the agent's capsule, and where a part has asked; so never the store or
 * the signing key. Landlock does not govern stat(), and listing a folder stays allowed. */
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
    if (landlock_allow(core.ruleset, at, access & core.run.ready->landlock_handled) < 0)
        die("cannot add a Landlock rule for %s: %s", path, strerror(errno));
}

/* What the agent's capsule sees is no secret from its broker, and holds what a person adds. */
void confine_enter(int capsule_root)
{
    uint64_t handled = core.run.ready->landlock_handled;

    if (handled && core.ruleset >= 0 &&
        (landlock_allow(core.ruleset, capsule_root, (LANDLOCK_READ | LANDLOCK_WRITE) & handled) <
             0 ||
         syscall(SYS_landlock_restrict_self, core.ruleset, 0) < 0))
        die("cannot enter Landlock: %s", strerror(errno));
    close_fd(&core.ruleset);
}
