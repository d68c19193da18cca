/* A set as a patch. */
#pragma once

#include "tools/changes/set.h"

/* Prints it, and names on standard error what a patch cannot hold. */
int diff_print(const struct set *set, const struct list *paths, struct fault *fault);
