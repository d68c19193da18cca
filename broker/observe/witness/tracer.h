/* The broker's second thread, which looks into the capsules' processes. A thread under Landlock
 * cannot do that, so this one stays outside it, under a filter that lets it open nothing. What it
 * learns, a process could have changed by the time it matters: that may be recorded or refused on,
 * but never grants anything. */
#pragma once

#include <linux/seccomp.h>
#include <sys/un.h>

#include "broker/core/core.h"
#include "capsule/watched.h"

#define LOADER_CACHE "/etc/ld.so.cache" /* the first file that a program opens */

/* A path as a call names it. */
struct named {
    char *path;           /* NULL if it cannot be read, or is of no interest */
    char *folder;         /* where a relative one starts, as the kernel names that; or NULL */
    struct stat identity; /* of that folder */
    bool at_descriptor;   /* the call takes a folder's descriptor, and was given one */
    int skipped;          /* how much of /dev/fd/3/x, say, `folder` stands for */
};

enum git_verdict {
    GIT_UNASKED,
    GIT_DECLINED,
    GIT_GOES_ON,
    GIT_ASKED,
};

/* A call that waits for its answer. */
struct notification {
    uint64_t id;
    pid_t pid;
    const struct watched_call *call;
    uint64_t flags;                   /* of an open or a rename */
    uint64_t mode;                    /* of an open */
    enum git_verdict git_verdicts[2]; /* on `to` and `from` */
    bool is_judged;                   /* otherwise it is of interest to the backup alone */
    char *passed; /* if it has been answered already: the path that it changes */
    int64_t passed_ns;
    void *owner;
    char *exe; /* may be NULL */
    struct named from, to;
    union {
        struct sockaddr_storage storage;
        char terminated[sizeof(struct sockaddr_storage) + 1];
    } address; /* of a connect */
};

void tracer_start(void); /* after the capabilities are gone, and before Landlock */

/* Reads of the system's own files are let through on the spot. `notify` takes the other
 * notifications, from the loop, and after tracer_unwatch() gets a last call with NULL. Only then
 * may the listener be closed. */
void tracer_watch(int listener, const struct grant *grant,
                  void (*notify)(void *context, struct notification *notification), void *context);
void tracer_unwatch(int listener);

#define CALL_IS_DONE \
    (-2) /* in place of an errno: the call returns 0, and the kernel does nothing */
/* Lets the call go on to the kernel if `error` is 0. */
void notification_answer(int listener, uint64_t id, int error);
void notification_free(struct notification *notification);

void tracer_identify(pid_t pid, void (*done)(void *context, char *exe), void *context);
