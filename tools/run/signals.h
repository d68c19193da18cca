/* The signals of `portero run`. A thread of their own takes them, so that they are heeded while the
 * rest waits for the broker, or for a reader that has stalled. */
#pragma once

#include <stdatomic.h>

#include "tools/run/relay.h"

struct signals {
    struct relay *relay;
    int broker;          /* borrowed for the life of the process */
    bool to_sub_agent;   /* `broker` is a capsule's socket; set this before signals_watch() */
    int status_fd;       /* or -1 */
    atomic_int vault;    /* the pid of one that may be asking for a passphrase, or 0 */
    atomic_bool started; /* the command is running, or has run */

    size_t input_passed; /* by the input's thread */

    int fd;
    pthread_mutex_t lock; /* over reading `fd`, sending to the broker, and what follows */
    bool ended, told_to_suspend;
    int status;
    int fatal; /* the last signal that asked the command to end, or 0 */
    bool late; /* one came when there was no command to take it */
};

/* Call it once the broker has its first message, and before any other thread is started. */
void signals_watch(struct signals *signals, struct relay *relay, int broker, int status_fd);

/* Before the relay starts: the broker is to get the command's stdin too, as a source. */
void signals_pass_input(struct signals *signals);

/* The command was suspended: suspends this job too, if a key or a signal asked for that. */
void signals_command_stopped(struct signals *signals);

/* The run has ended with `status`, so that signals are now meant for this process. */
void signals_run_ended(struct signals *signals, int status);
