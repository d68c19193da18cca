/* For a run that was not watched to its end: finds what changed from the files' own times. */
#pragma once

#include "tools/changes/backup_log.h"

/* Adds each such file that the log lacks, with an unknown `before`, and names the folders from
 * which something may have gone. Reads no contents. */
void backup_scan(const struct backup_log *log, const ChangeSource *source, ChangeSet *out);
