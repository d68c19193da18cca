#include "broker/shared/landlock_rights.h"

#include <sys/stat.h>
#include <sys/syscall.h>

int landlock_allow(int ruleset, int at, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = at};
    struct stat status;

    if (at < 0 || fstat(at, &status) < 0)
        return 0;
    if (!S_ISDIR(status.st_mode))
        rule.allowed_access &= LANDLOCK_READ | LANDLOCK_CHANGE;
    /* EBADFD: a pipe or socket, which Landlock leaves alone. */
    if (rule.allowed_access &&
        syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0 &&
        errno != EBADFD)
        return -1;
    return 0;
}
