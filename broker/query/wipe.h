/* Zeroing the unused parts of the pages that are in use. LMDB leaves deleted and moved values
 * there, and builds each new page in memory that held another, so any table may have them. */
#pragma once

#include "broker/record/db.h"

/* For db_read(). `deepest` points to an unsigned: tables of a greater depth are left out. */
int wipe_unused(struct txn *txn, void *deepest, struct fault *fault);
