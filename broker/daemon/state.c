#include "broker/daemon/state.h"

#include <sys/stat.h>

int state_check(const struct config *config, struct fault *fault)
{
    struct stat status;

    if (check_only_root_places(config->state, fault) < 0)
        return -1;
    if (stat(config->state, &status) == 0 && (status.st_uid != config->uid || status.st_mode & 077))
        return fail(fault, "the state folder %s must belong to uid %u and have mode 0700",
                    config->state, config->uid);
    return 0;
}

int state_prepare(const struct config *config, struct fault *fault)
{
    if (state_check(config, fault) < 0)
        return -1;
    if ((mkdir(config->state, 0700) == 0 ? chown(config->state, config->uid, config->gid) < 0
                                         : errno != EEXIST) ||
        stat(config->state, &(struct stat){0}) < 0)
        return fail_errno(fault, "cannot make the state folder %s", config->state);
    return 0;
}
