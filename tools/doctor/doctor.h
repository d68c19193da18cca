/* What the checks of `portero doctor` share. */
#pragma once

#include "proto/buf.h"

enum verdict {
    FINE,
    LIMITED,
    BROKEN
};

/* Prints one finding. False if it is BROKEN. */
bool doctor_report(enum verdict verdict, const char *what, const char *detail);

/* Whether the program exited with 0. What it printed goes into `output`. */
bool doctor_try(char *const *argv, char *const *environment, struct buf *output);

/* Checks each file of the user's state folder. It adds no record, and makes no store. */
bool doctor_check_state(void);
