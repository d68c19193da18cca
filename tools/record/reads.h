/* Which reads gave which sources. A trigger's hash is not that of a read if it names a part of a
 * large file, and reads of the first releases have none, so the two are matched by name and time.
 */
#pragma once

#include "broker/query/proof.h"
#include "tools/record/common.h"

/* The name that a trigger would have for what it read; NULL if its tool reads nothing. `cwd` may be
 * NULL. */
char *read_source_name(const Record *read, const char *cwd);
char *run_folder(struct reader *reader, const char *run); /* NULL if its start was pruned */

/* The last permitted read of the source that `attempt` has as its trigger; 0 if there is none. */
int reads_find_last(struct reader *reader, const Record *attempt, uint64_t *seq,
                    struct fault *fault);

/* Starts zeroed; free `hashes`. */
struct snapshots {
    struct hash *hashes;
    size_t count;
    uint64_t read_again; /* if they were named only after this later read of the same source */
};

bool snapshots_have(const struct snapshots *snapshots, ProtobufCBinaryData sha256);
void snapshots_add(struct snapshots *snapshots, ProtobufCBinaryData sha256);

/* Adds the snapshots of what `read` gave, as far as its run's triggers name them. */
int reads_find_snapshots(struct reader *reader, const Record *read, struct snapshots *snapshots,
                         struct fault *fault);

/* How many of a run's permitted reads have no snapshot, of their own or through a trigger. */
int reads_count_unkept(struct reader *reader, const char *run, uint64_t *count,
                       struct fault *fault);
