/* What git ignores in the repository around a folder. An agent can edit those rules, so this
 * decides only whether the contents of a new file are worth keeping. */
#pragma once

#include <stdbool.h>

struct ignored {
    const char *folder;
    bool opened;
    struct git_repository *repository; /* NULL if there is none */
    char *last_folder;                 /* the last one found to be ignored as a whole */
};

bool ignored_by_git(struct ignored *ignored, const char *path);
void ignored_free(struct ignored *ignored);
