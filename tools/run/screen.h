/* What a capsule's output has done to the caller's terminal, followed far enough to know when a
 * notice would damage the picture, and to undo what a killed program left switched on. The bytes
 * are hostile, and only ever choose among fixed sequences. */
#pragma once

#include "proto/base.h"

enum {
    SCREEN_RESET_SIZE = 256
};

/* All zero at the start. It holds no pointer, so two processes can share it. */
struct screen {
    enum {
        SCREEN_TEXT,
        SCREEN_ESCAPE,
        SCREEN_CONTROL, /* after ESC [ */
        SCREEN_STRING,  /* a title and its like */
    } state;
    char control[64];
    size_t length;
    unsigned unfinished; /* bytes that the last character still lacks */
    uint32_t changed;    /* one bit for each mode that is not as a shell expects it */
};

void screen_follow(struct screen *screen, const uint8_t *bytes, size_t length);
bool screen_is_alternate(const struct screen *screen);
bool screen_can_interrupt(const struct screen *screen); /* it is between characters and sequences */

/* Fills in what sets the terminal right again, and returns its length; 0 if nothing is needed. */
size_t screen_reset(const struct screen *screen, char reset[SCREEN_RESET_SIZE]);
