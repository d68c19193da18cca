#include "broker/observe/spool.h"

#include <sys/mman.h>

struct lane {
    int fd;
    uint64_t position;
    size_t first, count;
    struct snapshot snapshots[SPOOL_LANE_SNAPSHOTS]; /* a ring */
};

static struct lane lanes[LANE_COUNT];
static void (*on_eviction)(uint64_t id);
static uint64_t last_id;

void spool_start(void (*evicted)(uint64_t id))
{
    on_eviction = evicted;
    for (size_t i = 0; i < LANE_COUNT; i++)
        lanes[i].fd = -1;
}

static struct snapshot *lane_at(struct lane *lane, size_t index)
{
    return &lane->snapshots[(lane->first + index) % SPOOL_LANE_SNAPSHOTS];
}

/* Returns the position of `size` bytes that do not wrap around the end of the file. */
static uint64_t make_room(struct lane *lane, size_t size)
{
    size_t left = SPOOL_LANE_BYTES - lane->position % SPOOL_LANE_BYTES;
    uint64_t position = lane->position + (size > left ? left : 0);

    while (lane->count == SPOOL_LANE_SNAPSHOTS ||
           (lane->count && position + size - lane_at(lane, 0)->position > SPOOL_LANE_BYTES)) {
        on_eviction(lane_at(lane, 0)->id);
        lane->first = (lane->first + 1) % SPOOL_LANE_SNAPSHOTS;
        lane->count--;
    }
    lane->position = position + size;
    return position;
}

struct snapshot *spool_add(enum spool_lane which, const char *name, const void *bytes,
                           size_t length)
{
    struct lane *lane = &lanes[which];
    size_t name_length = strnlen(name, UINT16_MAX);

    if (length > SPOOL_LANE_BYTES - name_length ||
        (lane->fd < 0 && (lane->fd = memfd_create("portero-sources", MFD_CLOEXEC)) < 0))
        return NULL;
    uint64_t position = make_room(lane, name_length + length);
    off_t offset = (off_t)(position % SPOOL_LANE_BYTES);
    if (pwrite(lane->fd, name, name_length, offset) != (ssize_t)name_length ||
        pwrite(lane->fd, bytes, length, offset + (off_t)name_length) != (ssize_t)length)
        return NULL;

    struct snapshot *snapshot = lane_at(lane, lane->count++);
    *snapshot = (struct snapshot){.id = ++last_id,
                                  .position = position,
                                  .length = (uint32_t)length,
                                  .name_length = (uint16_t)name_length,
                                  .lane = (uint8_t)which};
    return snapshot;
}

static struct snapshot *lane_after(struct lane *lane, uint64_t id)
{
    size_t low = 0, high = lane->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (lane_at(lane, middle)->id > id)
            high = middle;
        else
            low = middle + 1;
    }
    return low < lane->count ? lane_at(lane, low) : NULL;
}

struct snapshot *spool_after(uint64_t id)
{
    struct snapshot *next = NULL;
    for (size_t i = 0; i < LANE_COUNT; i++) {
        struct snapshot *candidate = lane_after(&lanes[i], id);
        if (candidate && (!next || candidate->id < next->id))
            next = candidate;
    }
    return next;
}

struct snapshot *spool_find(uint64_t id)
{
    struct snapshot *snapshot = spool_after(id - 1);
    return snapshot && snapshot->id == id ? snapshot : NULL;
}

uint64_t spool_last_id(void)
{
    return last_id;
}

bool spool_read(const struct snapshot *snapshot, struct buf *out)
{
    size_t size = (size_t)snapshot->name_length + snapshot->length;
    uint8_t *room = buf_reserve(out, size);

    if (!room || pread(lanes[snapshot->lane].fd, room, size,
                       (off_t)(snapshot->position % SPOOL_LANE_BYTES)) != (ssize_t)size)
        return false;
    buf_commit(out, size);
    return true;
}
