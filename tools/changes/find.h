/* From what a person typed to a set and to paths in it. */
#pragma once

#include "tools/changes/set.h"

/* `name` is a run's id or its start, a stage's name, or NULL or "last" for the last run on record.
 * Sets *run, and opens the set if the run has one. That of a resumed stage is its latest run's. */
int find_set(struct set *set, const char *name, bool system, char **run, struct fault *fault);

/* A relative path starts at the working directory or, if the set has nothing there, at the run's
 * folder. Fails if the set has nothing at or below one of them. */
int find_paths(const struct set *set, char *const *typed, size_t count, struct list *paths,
               struct fault *fault);
