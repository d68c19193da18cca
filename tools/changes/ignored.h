/* What git ignores in the repository around a folder. An agent can edit those rules, so this
 * decides only whether the contents of a new file are worth keeping. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct ignored {
    const char *folder;
    pid_t child; /* 0 until the first question, and -1 if it could not be started */
    int socket;
    char *last; /* the last path that was found to be ignored, with all below it */
};

/* False also if the rules cannot be read in time. */
bool ignored_by_git(struct ignored *ignored, const char *path);
void ignored_free(struct ignored *ignored);
