/* The store's space on the disk, for pruning. */
#pragma once

#include "broker/record/db.h"

/* Frees what reserve_make() set aside. */
void reserve_release(const struct db *db);

/* Zeroes what erasing left in pages that are still in use, and gives free pages back to the file
 * system, where that can make holes. */
int space_return(struct db *db, struct fault *fault);
