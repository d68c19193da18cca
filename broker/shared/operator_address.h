/* The names that both ends of the operator socket agree on. */
#pragma once

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/base.h"

#define OPERATOR_FOLDER "live"
#define OPERATOR_SUFFIX ".sock"

enum {
    OPERATOR_VERSION = 1,
    OPERATOR_MAX_NAME = 128,
    OPERATOR_MAX_REASON = 480, /* which fits in a decision's advice */
    OPERATOR_MAX_REPLY = 128 * 1024 * 1024,
};

/* A question's id is the end of its run's id, so that only that run is asked, then random digits.
 */
enum {
    QUESTION_RUN_PART = 4,
    QUESTION_ID_LENGTH = 14,
};

static inline const char *question_run_part(const char *run)
{
    size_t length = strlen(run);
    return length < QUESTION_RUN_PART ? run : run + length - QUESTION_RUN_PART;
}

static inline char *operator_socket_name(const char *run)
{
    return xformat("%s" OPERATOR_SUFFIX, run);
}

/* By way of the folder's descriptor, as the state folder's path may not fit in an address. */
static inline int operator_address(struct sockaddr_un *address, int live, const char *name)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(address->sun_path, sizeof(address->sun_path), "/proc/self/fd/%d/%s", live, name);
    errno = ENOENT;
    return strchr(name, '/') || (size_t)length >= sizeof(address->sun_path) ? -1 : 0;
}
