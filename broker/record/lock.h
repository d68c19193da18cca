/* Taking turns on a store so that no stopped or killed process holds up the rest. LMDB's own locks
 * wait for ever and do not name their holder, so they are only ever taken inside these. */
#pragma once

#include <signal.h>

#include "proto/fault.h"

#define TURNS_FILE "store/turns"

enum turn {
    TURN_WRITE, /* a write transaction */
    TURN_OPEN,  /* making, opening or closing the environment */
};

struct turns {
    int fd;         /* -1 if the store is read without locks; every turn is then free */
    bool read_only; /* a turn then only keeps out those who can write */
    void *futex;    /* on which waiters sleep; without one they poll */
};

int turns_open(struct turns *turns, int state, bool create); /* -1 with errno */
void turns_close(struct turns *turns);
int turn_take(struct turns *turns, enum turn turn, struct fault *fault);
void turn_release(struct turns *turns, enum turn turn);

/* Keeps Ctrl-Z from taking effect until `saved` is restored with pthread_sigmask(). */
void stops_defer(sigset_t *saved);
