/* How a broker or portero-query that the daemon started learns whom it serves. */
#pragma once

#include "proto/daemon.pb-c.h"

#define TERMS_FLAG "--system"

enum {
    CGROUPS_FD = 4, /* of a launcher: see broker/daemon/quotas.h */
    TERMS_FD = 5,
    TETHER_FD = 6, /* a pipe that nobody writes to; the session holds its other end */
    LOADER_FD = 7, /* of a broker: a socket to portero-loader, for its launcher */
};

/* Also takes the spare uid as the real one. The kernel counts descriptors in flight and pipe
 * buffers by real uid, so one caller's cannot then use up what the service account may have.
 * From here on, SIGTERM comes when the session lets go of the tether, or dies. */
const Portero__Terms *terms_accept(void);
