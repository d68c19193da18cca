/* The homes that persist between runs, and the mount points and links that runs make in them. */
#pragma once

#include "proto/fault.h"

/* Makes the home if need be, and returns its folder, which stays open. In the host's mount
 * namespace. */
int home_open(const char *state, const char *name, struct fault *fault);

/* Notes that something at this path below an open home is there for this run alone. */
int home_note(const char *name, const char *path);

/* Removes what was noted from each home that no other run holds. In the host's namespace. */
void homes_close(void);
