/* The rights in the broker's Landlock ruleset, which the launcher begins and the broker ends. */
#pragma once

#include <linux/landlock.h>

#include "proto/base.h"

#define LANDLOCK_READ LANDLOCK_ACCESS_FS_READ_FILE
#define LANDLOCK_REFER (UINT64_C(1) << 13)    /* from version 2 */
#define LANDLOCK_TRUNCATE (UINT64_C(1) << 14) /* from version 3 */
#define LANDLOCK_CHANGE (LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_TRUNCATE)
#define LANDLOCK_WRITE (LANDLOCK_CHANGE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR)

/* Allows `access` at and below `at`. If that is -1, there is nothing to allow. */
int landlock_allow(int ruleset, int at, uint64_t access);
