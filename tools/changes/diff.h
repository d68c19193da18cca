/* A set as a patch for `git apply`. */
#pragma once

#include "tools/changes/set.h"

int diff_print(const struct set *set, const struct list *paths, struct fault *fault);

/* The way to portero-patch. */
struct differ {
    const struct set *set;
    pid_t pid;
    int socket;
};

int differ_start(struct differ *differ, const struct set *set, struct fault *fault);
void differ_end(struct differ *differ);

/* Appends one change's patch, or else sets *obstacle to why its contents cannot be had. */
int differ_compare(const struct differ *differ, const Change *change, struct buf *patch,
                   const char **obstacle, struct fault *fault);
