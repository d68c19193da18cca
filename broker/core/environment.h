/* A capsule's variables: a few harmless ones of the caller's, those that the grant names, and
 * Portero's own, which win. */
#pragma once

#include "broker/core/capsule.h"

void environment_build(struct capsule *capsule);
