/* Changing the stored secrets. `state` is the open state folder. */
#pragma once

#include "broker/secrets/stored.h"

/* Both also renew the marks. secret_save() fills in `v`, `id`, `time_ns` and `checksum`. */
int secret_save(int state, const char *name, const Portero__Secret *settings,
                const struct locked *value, struct fault *fault);
int secret_remove(int state, const char *name, struct fault *fault);

/* Opens the secrets' folder and keeps other commands from changing anything until it is closed. A
 * broker never waits for this lock. */
int secret_lock(int state, struct fault *fault);
int secret_renew_marks(int state, struct fault *fault); /* under that lock */
