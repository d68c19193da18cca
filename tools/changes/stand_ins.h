/* Keeps a copy's stand-ins for unreadable files off the host. */
#pragma once

#include "broker/shared/changes.h"

/* Gives an obstacle to each change of such a file, and to each that would write its stand-in. */
int stand_ins_mark(int set_folder, ChangeSet *list, struct fault *fault);
