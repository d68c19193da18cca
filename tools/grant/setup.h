/* A grant's `setup`: what a coding agent needs beside rights. docs/agents.md describes its keys. */
#pragma once

#include "broker/policy/grant.h"
#include "broker/shared/field.h"

#define HOME_PER_PROJECT "-{project}" /* ends the name of a home that each project has one of */

/* Checks one element of the list. Pure. */
int setup_read(const struct field *object, void *unused);

/* Settles what depends on this user's files, before `layer` is merged into `whole`: a stored key or
 * a login, and the scopes on a folder that the agent also has in its home. */
int setup_adapt(json_t *layer, const json_t *whole, const char *origin,
                const struct grant_site *site, struct fault *fault);

/* The folder under the `own` of one of the setups of which a mount at `path` would hide the agent's
 * own files, as it is written there; or NULL. */
const char *setup_hidden_by(const json_t *setups, const char *path, const char *home);
