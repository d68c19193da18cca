/* The log that portero-backup and the launcher write, sorted by path. */
#pragma once

#include "broker/shared/changes.h"
#include "proto/base.h"

typedef Portero__KeptState KeptState;

struct backup_path {
    const char *path;
    KeptState **entries; /* oldest first */
    size_t count;
    bool raced; /* something other than the run wrote it too */
};

struct backup_log {
    struct backup_path *paths;
    size_t path_count;
    struct list gaps;
    bool unwatched;  /* the witness was off */
    bool cut_short;  /* the worker did not see the run's end */
    int64_t last_ns; /* of the latest entry */
    uint64_t most_bytes, kept_bytes;
};

/* Leaves out entries that are malformed or name a path outside the scopes, and says so in `gaps`.
 * Returns -1 with errno set. */
int backup_log_read(struct backup_log *log, int set_folder, const ChangeSource *source);
void backup_log_free(struct backup_log *log);

const struct backup_path *backup_log_find(const struct backup_log *log, const char *path);

/* The entry of the first change at or after a time, or NULL. */
const KeptState *backup_path_at(const struct backup_path *path, int64_t time_ns);
