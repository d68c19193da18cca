/* A capsule's /etc: a few made-up files, and those parts of the host's that programs need and that
 * hold no credentials. The rest stays out, as it may hold tokens and proxy passwords. */
#pragma once

#include "broker/launcher/mounts.h"
#include "broker/launcher/programs.h"

struct etc_user {
    const char *name, *home;
    uid_t uid;
    gid_t gid;
};

/* Builds it in the template namespace, and returns the folder to clone. */
int etc_build(struct mounts *mounts, const struct plan *plan, const struct programs *programs,
              const struct etc_user *user, struct fault *fault);

/* Writes /etc/hosts, with these lines after the loopback's. */
int etc_write_hosts(int etc, const char *lines);

/* Makes or replaces a file that everyone may read. */
int write_public_file(int folder, const char *path, const void *bytes, size_t length);
