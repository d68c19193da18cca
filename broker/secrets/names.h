/* Which secrets are stored, and whether the leak checks know them. It opens none of them. */
#pragma once

#include "proto/fault.h"

#define SECRETS_FOLDER "secrets"
#define REPAIR_ADVICE "run `portero secret repair` (for the system broker, with --system)"
#define MARKS_PROBLEM                                                                           \
    "secret-marks in the state folder is damaged or missing, so leak checks would miss stored " \
    "keys"

enum {
    SECRET_MAX_NAME = 64
};

bool secret_name_valid(const char *name);
int secret_names(int state, struct list *names, struct fault *fault); /* sorted */

/* Fails if secrets are stored and the marks, by which leak checks know them, cannot be read. */
int secret_check_marks(int state, struct fault *fault);
