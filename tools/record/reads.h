/* Which reads gave which sources. A read's record holds no hash of its content, so the two are
 * matched by name and time. */
#pragma once

#include "broker/record/tree.h"
#include "tools/record/common.h"

/* The last permitted read of the source that `attempt` has as its trigger; 0 if there is none. */
int reads_find_last(struct reader *reader, const Record *attempt, uint64_t *seq,
                    struct fault *fault);

/* Starts zeroed; free `hashes`. */
struct snapshots {
    struct hash *hashes;
    size_t count;
    uint64_t read_again; /* if they were named only after this later read of the same source */
};

void snapshots_add(struct snapshots *snapshots, ProtobufCBinaryData sha256);

/* Adds the snapshots of what `read` gave, as far as its run's triggers name them. */
int reads_find_snapshots(struct reader *reader, const Record *read, struct snapshots *snapshots,
                         struct fault *fault);

/* How many of a run's permitted reads are of a source that no trigger of the run names. */
int reads_count_unkept(struct reader *reader, const char *run, uint64_t *count,
                       struct fault *fault);
