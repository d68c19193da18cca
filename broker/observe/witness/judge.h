/* What the witness makes of one path that a program is about to use. */
#pragma once

#include "broker/observe/witness/ask.h"

struct sighting {
    struct capsule *capsule;
    const char *exe; /* may be NULL */
    const char *asked;
    bool handed_out; /* it starts at a folder that the broker gave */
    enum use use;
    struct notification *call;
    const char *from; /* what a rename moves or a link shares, resolved; may be NULL */
};

/* Records it, if it is worth that. Returns an errno to refuse it with, or 0 to leave it to the
 * kernel, which never means that it is granted; or CALL_IS_HELD. */
int judge_path(const struct sighting *sighting, const struct resolved *at);

/* The same for a connection to an IP address, or with `port` 0 to a Unix socket's path. */
int judge_connection(struct capsule *capsule, struct notification *call, const char *address,
                     uint16_t port);
