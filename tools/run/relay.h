/* Carrying bytes between the caller's standard streams and the capsule's own pipes and terminal. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "proto/fault.h"
#include "proto/launch.pb-c.h"
#include "proto/wire.h"
#include "tools/run/display.h"

struct flow {
    int from, to;
    atomic_int error; /* why the caller's stream could not be read or written */
    pthread_t thread;
    struct relay *relay;
};

struct relay {
    Portero__Streams streams;
    protobuf_c_boolean is_terminal[3];
    int terminal;      /* the caller's, or -1 */
    atomic_int master; /* the capsule's, or -1 */
    /* Keys go through untouched, for the capsule's terminal to make sense of. Not in a pipeline,
     * where another program may want the keyboard as it is. */
    bool interactive;
    atomic_bool is_raw;
    bool finished;
    pthread_mutex_t modes_lock;
    pthread_mutex_t offer_lock; /* held while input is in both pipes at once */
    struct termios modes, inner_modes;
    struct winsize size;
    struct flow input, outputs[3];
    size_t output_count;
    struct display display;
    int leave; /* -1, or an eventfd after which output is not waited for */
    /* Optional, from the input's thread: the command is about to get these bytes from a pipe or
     * file. */
    void (*on_input)(void *context, const uint8_t *bytes, size_t length);
    void *context;
    char last_words[4096]; /* the end of the command's standard error */
};

/* Looks at the caller's streams, and fills in `streams`. */
void relay_plan(struct relay *relay);

/* For a command that may leave processes behind: relay_finish() then takes only the output that is
 * there already. */
void relay_leave_early(struct relay *relay);

/* Takes the descriptors of ToCaller.started. */
void relay_start(struct relay *relay, struct wire_fds *fds);

void relay_resize(struct relay *relay);

/* Restores the terminal and stops `whom`, as kill() counts, until the job is resumed. */
void relay_suspend(struct relay *relay, pid_t whom);

/* Waits for the last output, once the capsule is gone, and restores the terminal. Fails if any
 * input or output was lost. */
int relay_finish(struct relay *relay, bool was_killed, struct fault *fault);

/* Restores the terminal without waiting for anything, for a process that is about to exit. */
void relay_abandon(struct relay *relay);

/* Whether an errno only says that the other end wants no more, as `head` does. That is no loss. */
static inline bool relay_reader_left(int error)
{
    return error == EPIPE || error == ECONNRESET;
}

/* The command's own failure says more, unless it is the SIGPIPE that the loss itself caused. */
static inline int relay_status_after_loss(int status)
{
    return status == 0 || status == 128 + SIGPIPE ? EXIT_PORTERO : status;
}
