/* The snapshots of one run, in memory files outside the heap that end with the broker. Its size is
 * fixed: the oldest snapshot makes room for the newest. There are two lanes, so that a build or a
 * few big downloads do not push out the ticket that was read before them. */
#pragma once

#include "proto/buf.h"

enum spool_lane {
    LANE_PROSE,
    LANE_BULK,
    LANE_COUNT,
};

enum {
    SPOOL_LANE_BYTES = 32 * 1024 * 1024,
    SPOOL_LANE_SNAPSHOTS = 8192,
};

struct snapshot {
    uint64_t id;       /* from 1, in the order added */
    uint64_t position; /* in all that its lane was ever given */
    uint32_t length;
    uint16_t name_length;
    uint8_t lane;

    /* For the owner, and zero at first. */
    uint8_t failures; /* workers that ended over it */
    bool is_private, is_stored;
};

/* `evicted` is told of each snapshot that is about to go. */
void spool_start(void (*evicted)(uint64_t id));

/* Returns NULL if it cannot be kept. A snapshot's address holds until the next addition. */
struct snapshot *spool_add(enum spool_lane lane, const char *name, const void *bytes,
                           size_t length);

struct snapshot *spool_find(uint64_t id);
struct snapshot *spool_after(uint64_t id); /* the next that is still kept */
uint64_t spool_last_id(void);

/* Appends its name and then its bytes. */
bool spool_read(const struct snapshot *snapshot, struct buf *out);
