/* The one walk over each scope, which finds what must be masked or protected. */
#pragma once

#include "broker/launcher/plan.h"

/* Adds overmounts for every point that has no template yet. What cannot be read is masked. */
void walk_points(struct plan *plan);
