/* Telling what ordinary programs do as a matter of course from what deserves a person's look. Pure.
 * A routine probe is still recorded; it only stays out of the acta and the closing summary. */
#pragma once

#include "broker/policy/grant.h"

/* A failed read of a path outside every scope. `exe` may be NULL. */
bool routine_read(const struct grant_site *site, const char *path, const char *exe);

/* A failed write that the program does not mind, such as a cache's. */
bool routine_write(const char *path, const char *exe);

/* A refused read of a denied file in a scope. */
bool routine_read_guarded(const char *path, const char *exe);
