/* The one walk over each scope, which finds what must be covered. */
#pragma once

#include "broker/launcher/plan.h"

/* Adds covers for every point that is not staged yet. What cannot be read is masked. */
void walk_points(struct plan *plan);
