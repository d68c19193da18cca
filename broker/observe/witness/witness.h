/* The witness: told by seccomp what ordinary programs are about to open or create, it records that
 * and may refuse. It grants nothing, since what it lets through still meets the capsule's mounts.
 */
#pragma once

#include "broker/core/capsule.h"

/* Takes the seccomp listener. */
struct witness *witness_open(struct capsule *capsule, int listener);
void witness_close(struct witness *witness);
