/* The snapshots of one run, in memory files outside the heap that end with this process. Its size
 * is fixed: the oldest snapshot makes room for the newest. There are several lanes, so that a build
 * or a few big downloads do not push out the ticket that was read before them. */
#pragma once

#include "proto/blob.h"
#include "proto/buf.h"
#include "proto/worker_content.pb-c.h"

#define VOICE(name) PORTERO__VOICE__VOICE_##name

/* In the order in which they are searched. */
enum spool_lane {
    LANE_TALK, /* the conversation, stdin and the command line */
    LANE_PROSE,
    LANE_DOCUMENTS, /* PDF and the like, which are kept whole */
    LANE_BULK,
    LANE_COUNT,
};

enum {
    SPOOL_LANE_BYTES = 32 * 1024 * 1024,
    SPOOL_LANE_SNAPSHOTS = 8192,
};

struct snapshot {
    /* What it is, for spool_add(). The strings are copied, and all but `name` may be NULL. */
    char *name, *media_type;
    char *path;      /* of a file */
    char *tool_call; /* of a tool's result */
    Portero__Voice voice;
    int64_t time_ns;
    uint64_t part_offset; /* where it starts in a large source */
    uint64_t seq;         /* of the attempt that first read it, once that is known */
    uint8_t sha256[SHA256_SIZE];
    bool is_private;
    bool is_bulk;   /* it is large, or one of a flood of reads */
    bool is_packed; /* a secret in it would not show, and so cannot be masked */

    /* The spool's. */
    uint8_t lane;
    uint32_t length;
    uint64_t id;       /* from 1, in the order added */
    uint64_t position; /* in all that its lane was ever given */

    /* For its users, and zero at first. */
    uint8_t fed_to;   /* the content worker that has it, counted from 1 */
    uint8_t failures; /* workers that ended over it */
    bool is_examined, is_stored;
    bool is_followed; /* what led to its reading was asked */
    int64_t cited_until_ms;
};

/* `evicted` is told of each snapshot that is about to go. */
void spool_start(void (*evicted)(const struct snapshot *snapshot));

/* Returns NULL if it cannot be kept. A snapshot's address holds until the next addition. */
struct snapshot *spool_add(enum spool_lane lane, const struct snapshot *what, const void *bytes,
                           size_t length);

struct snapshot *spool_find(uint64_t id);
struct snapshot *spool_before(enum spool_lane lane, uint64_t id); /* the newest with a lower id */
uint64_t spool_last_id(void);
int64_t spool_latest_ns(void); /* when the newest was read */

bool spool_read(const struct snapshot *snapshot, struct buf *out); /* appends its bytes */
