/* A call that seccomp reports, as it is read from the calling process. The process could have
 * changed any of it by the time it matters. */
#pragma once

#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "broker/workers/tracer/caller.h"

/* A path as a call names it. */
struct named {
    char *path;           /* NULL if it cannot be read, or is of no interest */
    char *folder;         /* where a relative one starts, as the kernel names that; or NULL */
    int descriptor;       /* of that folder, or AT_FDCWD; -1 for a whole path */
    int skipped;          /* how much of /dev/fd/3/x, say, `folder` stands for */
    struct stat identity; /* of that folder, after named_identify() */
};

struct notification {
    struct caller *caller;
    uint64_t id;
    pid_t pid;
    const struct watched_call *call;
    enum use use;   /* of `to` */
    uint64_t flags; /* of an open, a rename or a link */
    uint64_t mode;  /* of an open */
    struct named from, to;
    char address[sizeof(struct sockaddr_un)]; /* of a connect: an IP address, or a path */
    uint16_t port;
    const char *exe; /* the caller's; read only once it is needed, and may be NULL */

    /* From triage. */
    bool is_judged; /* otherwise it is of interest to the backup alone */
    bool is_late;   /* one of a flood of reads, whose file the broker need not open now */
    struct found {
        char *path;
        int error;
        struct stat status;
    } at; /* what `to` is */
};

/* Fills in one that has only its `caller`. False for a call of no interest. */
bool notification_read(struct notification *seen, struct seccomp_notif *call);
void notification_free(struct notification *seen);

void named_identify(struct named *named, const struct caller *caller);
