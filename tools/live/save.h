/* Keeping what a person allowed, as new entries in a grant file. The rest of the file stays as it
 * is, with its comments. */
#pragma once

#include "broker/policy/request.h"
#include "proto/buf.h"

struct saving {
    char *path;
    struct buf text; /* the file as it will be */
    mode_t mode;
};

/* A file that does not exist yet starts as the default grant. Nothing is written before the last.
 */
int saving_begin(struct saving *saving, const char *file, struct fault *fault);
int saving_add(struct saving *saving, const struct request *request, struct fault *fault);
int saving_finish(const struct saving *saving, struct fault *fault);

void saving_free(struct saving *saving);
#define AUTO_SAVING __attribute__((cleanup(saving_free)))
