/* The part of a restore that is not the store: secrets, spending and tokens. */
#pragma once

#include "proto/fault.h"

/* Moves what the state folder lacks out of a verified copy, under secret_lock(). Adds a sentence to
 * `news` for each thing that its owner must know. `is_origin` if the copy was made of this
 * very folder: no other can know what was spent since. */
int fill_in(int state, int copy, bool is_origin, struct list *news, struct fault *fault);
