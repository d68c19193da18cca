/* Programs outside the system's folders that a capsule needs: toolchains on the caller's PATH, and
 * the command's own installation. Only folders known to hold no credentials are taken. */
#pragma once

#include "broker/policy/grant.h"

struct programs {
    struct list toolchains; /* real paths, mounted read-only */
    char *installation;     /* the command's folder or file; NULL if it needs none */
    char *command; /* as found on the PATH, and where that leads; NULL if it is not found */
    char *real_command;
    char *search_path, *jail_search_path;
};

void programs_find(struct programs *programs, const struct grant *grant, const char *command,
                   const char *search_path);
