/* The caller's terminal, which the capsule's output and Portero's notices share. While a program
 * draws on it, a notice rings the bell and sets the title, and its text waits. */
#pragma once

#include <pthread.h>
#include <termios.h>

#include "proto/buf.h"
#include "tools/run/screen.h"

struct display {
    int terminal, master;  /* borrowed */
    pthread_mutex_t lock;  /* over writing to the terminal, and what follows */
    struct screen *screen; /* NULL until it is opened */
    struct buf held, alerts;
    bool has_title, ended;
    pid_t guard; /* the process of display_open(), or -1 */
};

/* Also starts a process that sets the terminal right if this one is killed. `modes` are those to
 * put back in place of raw ones, or NULL. */
void display_open(struct display *display, int terminal, int master, const struct termios *modes);

/* These return -1, with errno set, if the terminal could not be written. */
int display_write(struct display *display, const uint8_t *output, size_t length);
int display_notice(struct display *display, const struct buf *lines); /* escaped already */
int display_title(struct display *display, const char *title); /* if drawn on; NULL takes it back */
int display_close(struct display *display, bool was_killed);   /* after the last output */
