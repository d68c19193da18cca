/* What the witness makes of one path that a program is about to use. */
#pragma once

#include "broker/observe/witness/ask.h"

struct sighting {
    struct capsule *capsule;
    const char *exe; /* may be NULL */
    const char *asked;
    const char *absolute; /* not cleaned */
    bool handed_out;      /* it starts at a folder that the broker gave */
    enum use {
        USE_LOOK,
        USE_READ,
        USE_WRITE,  /* a file that must exist */
        USE_CREATE, /* an open that may create */
        USE_NAME,   /* makes or replaces the name itself */
        USE_MAKE_FOLDER,
        USE_REMOVE,
        USE_SOURCE, /* of a rename or a hard link, which must not take it out from under a guard */
    } use;
    struct notification *call;
};

/* Records it, if it is worth that. Returns an errno to refuse it with, or 0 to leave it to the
 * kernel, which never means that it is granted; or CALL_IS_HELD. */
int judge_path(const struct sighting *sighting);

/* The same for a connection to an IP address, or with `port` 0 to a Unix socket's path. */
int judge_connection(struct capsule *capsule, struct notification *call, const char *address,
                     uint16_t port);
